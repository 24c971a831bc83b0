"""`send`: a file's events to the topic."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bpr_stream.cli.files import open_files
from bpr_stream.cli.options import FILE, with_settings
from bpr_stream.cli.terminal import progress_bar

if TYPE_CHECKING:
    from bpr_stream.settings import Settings


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=FILE)
@with_settings("kafka", "topic")
def send(settings: Settings, paths: tuple[Path, ...]) -> None:
    """Produce a file's events to the topic, in time order, keyed by user."""
    from bpr_stream.ingest.producer import EventProducer

    producer, sent = EventProducer(settings), 0
    with open_files(paths, settings) as files, progress_bar("Sending", files.rows) as advance:
        for events in files.batches():
            producer.send(events, files.has_times)
            sent += len(events)
            advance(sent)
        producer.flush()
    click.echo(f"Sent {sent:,} events to the topic {settings.kafka.topic}.")
