"""The `send` command produces a file's events, a single click or invented traffic to the topic."""

from functools import partial
from pathlib import Path
from threading import Event

import click
import numpy as np

from bpr_stream.commands.files import FILE_OR_FOLDER, open_files
from bpr_stream.commands.options import with_settings
from bpr_stream.commands.terminal import progress_bar, stop_on_signals
from bpr_stream.demo.shop import shop_traffic
from bpr_stream.events.values import to_id
from bpr_stream.kafka.producer import EventProducer
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted


@click.command()
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=FILE_OR_FOLDER)
@click.option("--click", "pair", nargs=2, metavar="USER ITEM", help="Send this one click instead.")
@click.option(
    "--shop",
    "rate",
    type=click.IntRange(1, 100_000),
    metavar="RATE",
    help="Send the demo's invented clicks instead, RATE a second, until stopped.",
)
@with_settings("kafka", "topic")
def send(settings: Settings, paths: tuple[Path, ...], pair: tuple[str, str] | None, rate: int | None) -> None:
    """Produce a file's events to the topic, in time order, keyed by user."""
    if sum(map(bool, (paths, pair, rate))) != 1:
        raise click.UsageError("Give one of FILE, --click and --shop.")
    if rate:
        _send_shop(settings=settings, rate=rate)
    elif pair:
        _send_click(settings, *pair)
    else:
        _send_files(settings, paths)


def _send_files(settings: Settings, paths: tuple[Path, ...]) -> None:

    producer = EventProducer(settings)
    sent = 0
    with open_files(paths, settings) as files, progress_bar("Sending", files.rows) as advance:
        for events in files.batches():
            producer.send(events, files.has_times)
            sent += len(events)
            advance(sent)
        producer.flush()
    _report(sent, settings)


def _send_click(settings: Settings, user: str, item: str) -> None:

    events = RawEvents([to_id(user, "user")], [to_id(item, "item")], ["click"], np.zeros(1, np.int64))
    producer = EventProducer(settings)
    producer.send(events, with_times=False)
    producer.flush()
    _report(1, settings)


@partial(stop_on_signals, forced_status=1)
def _send_shop(settings: Settings, rate: int, stop: Event) -> None:

    producer = EventProducer(settings)
    sent = 0
    click.echo(f"Sending invented clicks to the topic {settings.kafka.topic}, {rate:,} a second.", err=True)
    for events in shop_traffic(rate, stop):
        producer.send(events, with_times=False)
        sent += len(events)
    producer.flush()
    _report(sent, settings)


def _report(sent: int, settings: Settings) -> None:
    click.echo(f"Sent {counted(sent, 'event')} to the topic {settings.kafka.topic}.")
