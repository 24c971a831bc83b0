"""The `train`, `publish` and `run` commands run the services until a signal stops them."""

from __future__ import annotations

import re
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from bpr_stream.commands.options import with_given
from bpr_stream.commands.terminal import log_to_stderr, stop_on_signals

if TYPE_CHECKING:
    from bpr_stream.store.config.given import Given

_MOST_PARTS = 64

_accept_gap = click.option(
    "--accept-gap", is_flag=True, help="Go on with a warning where records have expired, or the topic was re-created."
)


def _part(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    """N/N is 0/N, so parts may be counted from 0 or from 1."""
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    number, count = map(int, found.groups()) if found else (0, 0)
    if not (0 < count <= _MOST_PARTS and number <= count):
        raise click.BadParameter(f"Write it as I/N, such as 1/2, with N from 1 to {_MOST_PARTS} and I at most N.")
    return number % count, count


@click.command()
@stop_on_signals
@_accept_gap
@with_given("kafka", "topic", "redis", "prefix", "metrics_port")
def train(given: Given, stop: Event, accept_gap: bool) -> None:
    """Learn from the topic, and keep the model in Redis."""
    _serve(given, stop, train=True, publish=False, accept_gap=accept_gap)


@click.command()
@stop_on_signals
@click.option(
    "--shard", "shards", type=click.IntRange(min=0), multiple=True, metavar="N", help="Only this shard. Repeatable."
)
@click.option(
    "--part", default="0/1", callback=_part, metavar="I/N", help="One of N readers that divide each shard's users."
)
@with_given("redis", "prefix", "metrics_port")
def publish(given: Given, stop: Event, shards: tuple[int, ...], part: tuple[int, int]) -> None:
    """Turn the model in Redis into lists in Redis. Needs no Kafka."""
    _serve(given, stop, train=False, publish=True, shards=shards, part=part)


@click.command()
@stop_on_signals
@_accept_gap
@with_given("kafka", "topic", "redis", "prefix", "metrics_port")
def run(given: Given, stop: Event, accept_gap: bool) -> None:
    """Train and publish in one process."""
    _serve(given, stop, train=True, publish=True, accept_gap=accept_gap)


def _serve(given: Given, stop: Event, **what: Any) -> None:
    log_to_stderr(given.settings.logs.level, given.settings.logs.format == "json")
    from bpr_stream.services.process import start

    with start(given, stop, **what) as running:
        running.wait()
