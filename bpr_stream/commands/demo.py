"""The `demo` command runs the whole product, with nothing to set up."""

from __future__ import annotations

import json
import logging
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import click

from bpr_stream.commands.files import FILE_OR_FOLDER, open_files, read_catalogue, with_catalogue
from bpr_stream.commands.options import with_settings
from bpr_stream.commands.terminal import interruptible, log_to_stderr, progress_bar, status_line, stop_on_signals

if TYPE_CHECKING:
    from bpr_stream.demo.sandbox import Sandbox
    from bpr_stream.kafka.catalogue_topic import Message
    from bpr_stream.records import RawEvents
    from bpr_stream.settings import Settings
    from bpr_stream.store.lists import PublishedList

_SHOPPER = "new-shopper"
_SHOP_ITEMS = ["camping/tent-1", "camping/stove-2", "coffee/grinder-1", "coffee/beans-2", "coffee/kettle-3"]
_SHOWN_ITEMS = 4
_KEPT_EVENTS_PER_SECOND = 50
_NO_CONSOLE = "It needs the extra `serve`: pip install 'bpr-stream[serve]'."


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=FILE_OR_FOLDER)
@click.option("--keep", is_flag=True, help="Stay up afterwards, with the console and the shop's traffic.")
@with_catalogue
@stop_on_signals
@with_settings("metrics_port")
def demo(settings: Settings, stop: Event, paths: tuple[Path, ...], keep: bool, catalogue: Path | None) -> None:
    """Play FILE, or an invented shop, through the real services on throw-away servers."""
    log_to_stderr("warning")
    # The rules are checked before the services start, so the reader only misses a catalogue that is on its way.
    logging.getLogger("bpr_stream.services.reader.rule_checks").setLevel(logging.ERROR)
    from bpr_stream.demo.embedded.install import find_or_install_server
    from bpr_stream.demo.sandbox import BATCH_EVENTS, StoppedError, open_sandbox
    from bpr_stream.demo.shop import shop_events
    from bpr_stream.events.selection import refuse_if_all_left_out
    from bpr_stream.services.server.requirements import has_extra

    with suppress(StoppedError, KeyboardInterrupt), ExitStack() as stack:
        with interruptible(stop):
            settings, items = _items(settings, catalogue, is_shop=not paths)
        if keep and not paths:
            settings = _with_rows_and_sales(settings)
        if paths:
            with interruptible(stop):
                files = stack.enter_context(open_files(paths, settings))
                refuse_if_all_left_out(files.batches(), settings)
            batches: Iterable[RawEvents] = files.batches(BATCH_EVENTS)
            total = files.rows
            with_times = files.has_times
        else:
            shop = shop_events()
            batches = (shop[start : start + BATCH_EVENTS] for start in range(0, len(shop), BATCH_EVENTS))
            total = len(shop)
            with_times = True

        with interruptible(stop):
            find_or_install_server(_say)
        sandbox = stack.enter_context(open_sandbox(settings, stop, _say))
        _say("Started a Kafka broker, Redis, the trainer and the reader. A first run compiles the kernels...")
        sandbox.wait_until_ready()
        if items:
            with status_line("Sending the catalogue"):
                sandbox.add_items(items)
        last = _play(sandbox, batches, total, with_times)
        clicks = _clicks_from(last, settings) if paths else [(item, "click") for item in _SHOP_ITEMS]
        _show_shopper(sandbox, clicks)
        if not (paths or catalogue):
            _show_sold_out(sandbox)
        if keep:
            if not paths:
                sandbox.play_past_week()
            query_url = stack.enter_context(sandbox.serving()) if has_extra() else None
            click.echo(f"\nConsole  {_start_console(stack, sandbox, stop) if has_extra() else _NO_CONSOLE}")
            _show_addresses(sandbox, clicks[0][0] if clicks else "sku-9", bool(items), query_url, is_shop=not paths)
            if not paths:  # invented clicks would spoil the model of a user's own log
                _say(f"\nThe shop goes on. Shoppers view {_KEPT_EVENTS_PER_SECOND} items a second, and their lists.")
                sandbox.keep_shopping(_KEPT_EVENTS_PER_SECOND)
            sandbox.wait_for_stop()


def _items(settings: Settings, path: Path | None, is_shop: bool) -> tuple[Settings, Iterable[Message]]:
    """The catalogue's messages, and the settings to go with them. A rule that does not suit them stops the demo."""
    from bpr_stream.demo.shop import SHOP_TYPES, shop_item, shop_item_ids
    from bpr_stream.evaluate.list_rules import check_against_items

    messages: Iterable[Message] = ()
    types = None
    if path:
        file = read_catalogue(path, settings)
        messages = (json.loads(message) for batch in file.messages() for _, message in batch)
        types = file.types
    elif is_shop:
        settings = settings.replace({"lists.where": settings.lists.where | {"in_stock": True}, "catalogue.fields": {}})
        messages = [shop_item(item) for department in shop_item_ids() for item in department]
        types = SHOP_TYPES
    check_against_items(settings, settings.lists.rules, types)
    return settings, messages


def _with_rows_and_sales(settings: Settings) -> Settings:
    from bpr_stream.demo.visits import BUY_AGAIN, SETTINGS

    named = settings.lists.model_dump(exclude_unset=True).get("named", {})
    return settings.replace(SETTINGS | {"lists.named": BUY_AGAIN | named})


def _start_console(stack: ExitStack, sandbox: Sandbox, stop: Event) -> str | None:
    """On loopback, and on a free port unless one is given. It has no settings of its own, so it follows any change."""
    from bpr_stream.commands.console.command import running_console
    from bpr_stream.store.config.given import Given

    settings = sandbox.settings
    port = settings.console.port if settings.is_explicit("console.port") else 0
    local = settings.replace({"console.host": "127.0.0.1", "console.port": port, "metrics.port": None})
    running = stack.enter_context(running_console(Given(local, {}), stop))
    sandbox.wait_until_ready(running)
    return running.console_url


def _play(sandbox: Sandbox, batches: Iterable[RawEvents], total: int, with_times: bool) -> RawEvents | None:
    sent = 0
    events = None
    with progress_bar("Learning", total) as advance:
        for events in batches:
            sandbox.play(events, with_times)
            advance(sent)
            sent += len(events)
        sandbox.wait_until_published()
        sandbox.wait_for_first_lists()
        advance(sent)
    return events


def _clicks_from(events: RawEvents | None, settings: Settings) -> list[tuple[str, str | None]]:
    """The latest few items that the model has learned, with their events' types."""
    from bpr_stream.events.selection import Selection

    if events is None:
        return []
    kept = Selection(settings).apply(events)[1]
    learned = {item: name for item, name, is_kept in zip(events.items, events.types, kept, strict=True) if is_kept}
    return list(learned.items())[-len(_SHOP_ITEMS) :]


def _show_shopper(sandbox: Sandbox, clicks: Sequence[tuple[str, str | None]]) -> None:
    import numpy as np

    from bpr_stream.records import RawEvents

    click.echo(f"\nA new shopper gets the trending list:\n    {_shown(sandbox.read_list(None))}")
    for item, name in clicks:
        sent_at = time.time()
        value = sandbox.click(RawEvents([_SHOPPER], [item], [name], np.array([int(sent_at * 1e6)])))
        click.echo(f"They click {item}. {1000 * (time.time() - sent_at):.0f} ms later, Redis has:\n    {_shown(value)}")


def _show_sold_out(sandbox: Sandbox) -> None:
    from bpr_stream.demo.shop import shop_item

    value = sandbox.read_list(_SHOPPER)
    if value:
        item = value.items[0]
        sent_at = time.time()
        sandbox.take_out_of_list(_SHOPPER, shop_item(item, in_stock=False))
        value = sandbox.read_list(_SHOPPER)
        ms = 1000 * (time.time() - sent_at)
        click.echo(f"{item} sells out. {ms:.0f} ms later, Redis has:\n    {_shown(value)}")


def _shown(value: PublishedList | None) -> str:
    return "  ".join(value.items[:_SHOWN_ITEMS]) if value else "(nothing to recommend)"


def _show_addresses(sandbox: Sandbox, item: str, has_catalogue: bool, query_url: str | None, is_shop: bool) -> None:
    settings = sandbox.settings
    metrics = f"{sandbox.metrics_url}/metrics"
    kafka = settings.kafka.brokers[0]
    redis = settings.redis.url.get_secret_value()
    program = [sys.executable, "-m", "bpr_stream"]  # another terminal may not have this environment on its PATH
    lines = [
        *[[*program, "catalogue", "show", item, "--redis", redis, "--prefix", settings.redis.prefix]] * has_catalogue,
        [*program, "send", "--click", "you", item, "--kafka", kafka, "--topic", settings.kafka.topic],
        [*program, "recommend", "you", "--redis", redis, "--prefix", settings.redis.prefix],
        ["curl", metrics],
    ]
    shown = [f"Kafka    {kafka}\nRedis    {redis}\nMetrics  {metrics}\n"]
    if query_url:
        query = ["curl", f"{query_url}/v1/recommend", "-d", json.dumps({"items": [item], "n": 5})]
        shown.append(f"Ask over HTTP for the list of a visit:\n    {shlex.join(query)}\n")
    if is_shop:
        stored = ["--redis", redis, "--prefix", settings.redis.prefix]
        arms = ["--arm", "popular=50", "--arm", "model=50"]
        start = [
            *program,
            "experiment",
            "start",
            "demo",
            *arms,
            "--kafka",
            kafka,
            "--topic",
            settings.kafka.topic,
            *stored,
        ]
        watch = [*program, "experiment", "report", "demo", "--watch", *stored]
        shown.append(
            f"Test the model against bestsellers, and watch:\n    {shlex.join(start)}\n    {shlex.join(watch)}\n"
        )
    steps = (
        "look up an item, " if has_catalogue else ""
    ) + "produce an event, read its user's list and scrape the metrics"
    shown.append(f"In another terminal, {steps}. Ctrl-C stops.")
    click.echo("\n".join([*shown, *(f"    {shlex.join(line)}" for line in lines)]))


def _say(message: str) -> None:
    click.echo(message, err=True)
