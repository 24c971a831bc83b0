"""The `console` command serves the web console until a signal stops it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import TYPE_CHECKING

import click

from bpr_stream.commands.options import with_given
from bpr_stream.commands.terminal import log_to_stderr, stop_on_signals

if TYPE_CHECKING:
    from bpr_stream.services.process import Running
    from bpr_stream.store.config.given import Given

# A page gives up the interpreter at each kernel and each read of Redis. At Python's default, a check in the background
# would then keep it for 5 ms each time.
_SWITCH_SECONDS = 0.0002


@click.command()
@stop_on_signals
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="0 picks a free one.  [default: 8080]")
@with_given("kafka", "redis", "prefix", "metrics_port")
def console(given: Given, stop: Event, port: int | None) -> None:
    """Serve the web console: products, shoppers, campaigns and results."""
    settings = given.settings
    log_to_stderr(settings.logs.level, settings.logs.format == "json")
    settings = settings if port is None else settings.replace({"console.port": port})
    sys.setswitchinterval(_SWITCH_SECONDS)
    with running_console(replace(given, settings=settings), stop) as running:
        running.wait()


@contextmanager
def running_console(given: Given, stop: Event) -> Iterator[Running]:
    from bpr_stream.services.server.requirements import check_console_requirements

    check_console_requirements(given.settings)
    from bpr_stream.commands.console.app import open_console  # here, as it needs an extra
    from bpr_stream.services.process import start

    with start(given, stop, train=False, publish=False, console=open_console) as running:
        yield running
