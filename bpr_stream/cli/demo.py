"""The `demo` command runs the whole product, with nothing to set up."""

from __future__ import annotations

import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import click

from bpr_stream.cli.files import FILE_OR_FOLDER, open_files
from bpr_stream.cli.options import with_settings
from bpr_stream.cli.terminal import interruptible, log_to_stderr, progress_bar, stop_on_signals

if TYPE_CHECKING:
    from bpr_stream.demo.sandbox import Sandbox
    from bpr_stream.persist.lists import PublishedList
    from bpr_stream.records import RawEvents
    from bpr_stream.settings import Settings

_SHOPPER = "new-shopper"
_SHOP_ITEMS = ["camping/tent-1", "camping/stove-2", "coffee/grinder-1", "coffee/beans-2", "coffee/kettle-3"]
_SHOWN_ITEMS = 4
_KEPT_EVENTS_PER_SECOND = 50


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=FILE_OR_FOLDER)
@click.option("--keep", is_flag=True, help="Stay up afterwards, with the shop's traffic, and print lines to try.")
@stop_on_signals
@with_settings("metrics_port")
def demo(settings: Settings, stop: Event, paths: tuple[Path, ...], keep: bool) -> None:
    """Play FILE, or an invented shop, through the real services on throw-away servers."""
    log_to_stderr("warning")
    from bpr_stream.demo.embedded.install import find_or_install_server
    from bpr_stream.demo.sandbox import BATCH_EVENTS, StoppedError, open_sandbox
    from bpr_stream.demo.shop import shop_events, shop_traffic
    from bpr_stream.events.selection import refuse_if_all_left_out

    with suppress(StoppedError, KeyboardInterrupt), ExitStack() as stack:
        if paths:
            with interruptible(stop):
                files = stack.enter_context(open_files(paths, settings))
                refuse_if_all_left_out(files.batches(), settings)
            batches: Iterable[RawEvents] = files.batches(BATCH_EVENTS)
            total, with_times = files.rows, files.has_times
        else:
            shop = shop_events()
            batches = (shop[start : start + BATCH_EVENTS] for start in range(0, len(shop), BATCH_EVENTS))
            total, with_times = len(shop), True

        with interruptible(stop):
            find_or_install_server(_say)
        sandbox = stack.enter_context(open_sandbox(settings, stop, _say))
        _say("Started a Kafka broker, Redis, the trainer and the reader. A first run compiles the kernels...")
        sandbox.wait_until_ready()
        last = _play(sandbox, batches, total, with_times)
        clicks = _clicks_from(last, settings) if paths else [(item, "click") for item in _SHOP_ITEMS]
        _show_shopper(sandbox, clicks)
        if keep:
            _show_addresses(sandbox, clicks[0][0] if clicks else "sku-9")
            if not paths:  # invented clicks would spoil the model of a user's own log
                _say(f"\nThe shop goes on, with {_KEPT_EVENTS_PER_SECOND} clicks a second.")
                for events in shop_traffic(_KEPT_EVENTS_PER_SECOND, stop):
                    sandbox.play(events, with_times=False)
            stop.wait()


def _play(sandbox: Sandbox, batches: Iterable[RawEvents], total: int, with_times: bool) -> RawEvents | None:
    sent, events = 0, None
    with progress_bar("Learning", total) as advance:
        for events in batches:
            sandbox.play(events, with_times)
            advance(sent)
            sent += len(events)
        sandbox.wait_until_published()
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
        sandbox.play(RawEvents([_SHOPPER], [item], [name], np.array([int(sent_at * 1e6)])))
        sandbox.wait_until_published()
        value = sandbox.read_list(_SHOPPER)
        click.echo(f"They click {item}. {1000 * (time.time() - sent_at):.0f} ms later, Redis has:\n    {_shown(value)}")


def _shown(value: PublishedList | None) -> str:
    return "  ".join(value.items[:_SHOWN_ITEMS]) if value else "(nothing to recommend)"


def _show_addresses(sandbox: Sandbox, item: str) -> None:
    settings, metrics = sandbox.settings, f"{sandbox.metrics_url}/metrics"
    kafka, redis = settings.kafka.brokers[0], settings.redis.url.get_secret_value()
    program = [sys.executable, "-m", "bpr_stream"]  # another terminal may not have this environment on its PATH
    lines = [
        [*program, "send", "--click", "you", item, "--kafka", kafka, "--topic", settings.kafka.topic],
        [*program, "recommend", "you", "--redis", redis, "--prefix", settings.redis.prefix],
        ["curl", metrics],
    ]
    click.echo(f"\nKafka    {kafka}\nRedis    {redis}\nMetrics  {metrics}\n")
    click.echo("In another terminal, produce an event, read its user's list and scrape the metrics. Ctrl-C stops.")
    click.echo("\n".join(f"    {shlex.join(line)}" for line in lines))


def _say(message: str) -> None:
    click.echo(message, err=True)
