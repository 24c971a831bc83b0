"""Defines the options that commands share, and gives each command its settings."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from bpr_stream.commands.given_settings import gather
from bpr_stream.errors import BprError
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.values import TOPIC
from bpr_stream.store.connection import REDIS_ERRORS, connect
from bpr_stream.store.stored_model import StoredModel

Command = Callable[..., None]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_SHORTHANDS = {
    "kafka": ("kafka.brokers", "HOST:PORT[,...]", "Kafka's brokers.  [default: localhost:9092]"),
    "topic": ("kafka.topic", "NAME[,...]", "The topics of events.  [default: events]"),
    "redis": ("redis.url", "URL", "Redis's address.  [default: redis://localhost:6379]"),
    "prefix": ("redis.prefix", "TEXT", "The start of every Redis key.  [default: bpr]"),
    "metrics_port": ("metrics.port", "N", "Serve /metrics, /healthz and /readyz on this port."),
}
_REDIS_URL = re.compile(r"rediss?(\+sentinel)?://")


def with_model(command: Command) -> Command:
    """As `with_given`, for a command that needs only Redis. It passes `model`, under the settings in force."""

    @functools.wraps(command)
    def run(given: Given, **arguments: Any) -> None:
        command(model=StoredModel.open(given), **arguments)

    return with_given("redis", "prefix")(run)


def with_settings(*shorthands: str) -> Callable[[Command], Command]:
    """As `with_given`, but pass the command `settings`: the stored ones, with the given ones in their place."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(given: Given, **arguments: Any) -> None:

            command(settings=in_force(given, shorthands), **arguments)

        return with_given(*shorthands)(run)

    return decorate


def with_given(*shorthands: str) -> Callable[[Command], Command]:
    """Give a command --config, --set and the shorthands, and pass it `given` in their place.

    Its help lists the shorthands named here. It accepts the others too, so one set of flags suits every command.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, assignments: Sequence[str], **arguments: Any) -> None:
            flags = {key: arguments.pop(name) for name, (key, _, _) in _SHORTHANDS.items()}
            _refuse_redis_urls(arguments.values())
            file = config or arguments.get("settings_file")  # the file of `config apply` may say where it belongs
            command(given=gather(file, os.environ, assignments, flags), **arguments)

        decorated = click.option(
            "--set",
            "assignments",
            multiple=True,
            metavar="SECTION.KEY=VALUE",
            help="Any setting. Repeatable.",
        )(run)
        decorated = click.option("--config", type=FILE, metavar="FILE.toml", help="A file of settings.")(decorated)
        for name, (_, metavar, text) in reversed(_SHORTHANDS.items()):
            flag = f"--{name.replace('_', '-')}"
            decorated = click.option(flag, metavar=metavar, help=text, hidden=name not in shorthands)(decorated)
        return decorated

    return decorate


def _refuse_redis_urls(values: Iterable[Any]) -> None:
    """A URL that is mistaken for an id would be printed or sent in a control message, with its password."""
    for value in values:
        if isinstance(value, tuple):
            _refuse_redis_urls(value)
        elif isinstance(value, str) and _REDIS_URL.match(value):
            raise click.UsageError(f"Write --redis before {value}.")


def in_force(given: Given, servers: Collection[str]) -> Settings:
    """`servers` are those whose addresses the command's help lists.

    One that lists no Redis asks it only if it is given its address. One that lists Kafka too can do without Redis.
    """
    own = given.settings
    is_addressed = own.is_explicit("redis.url")
    needs_redis = "redis" in servers and "kafka" not in servers
    if "redis" not in servers and not is_addressed:
        return own

    try:
        with connect(own, patient=needs_redis) as client:
            model = StoredSettings(client, given)
            stored = model.values()
    except (BprError, *REDIS_ERRORS) as error:
        if needs_redis:
            raise
        if is_addressed:
            click.echo(f"Warning: the stored settings cannot be read, so only the given ones count. {error}", err=True)
        return own
    has_another_topic = TOPIC in given.values and stored.get(TOPIC, [])[:1] != [own.kafka.topic]
    if has_another_topic and not (needs_redis or is_addressed):
        return own  # the Redis at the default address may well be another shop's
    return model.given.over(stored)
