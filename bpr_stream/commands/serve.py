"""The `serve` command answers queries over HTTP until a signal stops it."""

from __future__ import annotations

from dataclasses import replace
from threading import Event
from typing import TYPE_CHECKING

import click

from bpr_stream.commands.options import with_given
from bpr_stream.commands.terminal import log_to_stderr, stop_on_signals

if TYPE_CHECKING:
    from bpr_stream.store.config.given import Given


@click.command()
@stop_on_signals
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="0 picks a free one.  [default: 8000]")
@with_given("redis", "prefix", "metrics_port")
def serve(given: Given, stop: Event, port: int | None) -> None:
    """Answer queries over HTTP, from a copy of the model in Redis. Needs no Kafka, and writes nothing."""
    settings = given.settings
    log_to_stderr(settings.logs.level, settings.logs.format == "json")
    from bpr_stream.services.server.requirements import check_requirements

    check_requirements(settings)
    from bpr_stream.services.process import start

    settings = settings if port is None else settings.replace({"serve.port": port})
    with start(replace(given, settings=settings), stop, train=False, publish=False, serve=True) as running:
        running.wait()
