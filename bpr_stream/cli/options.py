"""The options that commands share. Flags, the environment and a TOML file in; checked `Settings` out."""

import functools
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from bpr_stream.errors import SettingsError

Command = Callable[..., None]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_SHORTHANDS = {
    "kafka": ("kafka.brokers", "HOST:PORT[,...]", "Kafka's brokers.  [default: localhost:9092]"),
    "topic": ("kafka.topic", "NAME[,...]", "The topics of events.  [default: events]"),
    "redis": ("redis.url", "URL", "Redis's address.  [default: redis://localhost:6379]"),
    "prefix": ("redis.prefix", "TEXT", "The start of every Redis key.  [default: bpr]"),
    "metrics_port": ("metrics.port", "N", "Serve /metrics, /healthz and /readyz on this port."),
}
_VARIABLE = re.compile(r"BPR_([A-Za-z]+)__(.+)")
_OPTIONS_KEY = ("kafka.options.", "registry.options.")


def with_settings(*shorthands: str) -> Callable[[Command], Command]:
    """Give a command --config, --set and the shorthands, and pass it `settings` in their place.

    Its help lists the shorthands named here. It accepts the others too, so one set of flags suits every command.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, assignments: Sequence[str], **arguments: Any) -> None:
            from bpr_stream.settings import Settings

            flags = {key: arguments.pop(name) for name, (key, _, _) in _SHORTHANDS.items()}
            command(settings=Settings.parse(gather(config, os.environ, assignments, flags)), **arguments)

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


def gather(
    config: Path | None,
    environment: Mapping[str, str],
    assignments: Sequence[str],
    flags: Mapping[str, str | None],
) -> dict[str, Any]:
    """Nested settings, in which a flag beats the environment, which beats the file."""
    nested = _read_file(config) if config else {}
    typed = [(key, _value(key, text)) for key, text in (*_variables(environment), *map(_split, assignments))]
    for key, value in (*typed, *flags.items()):
        if value is not None:
            *tables, name = key.split(".", 2)  # the rest is one key: `kafka.options.sasl.username`
            node = nested
            for table in tables:
                if not isinstance(node.get(table), dict):
                    node[table] = {}
                node = node[table]
            node[name] = value
    return nested


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read {path} as TOML in UTF-8: {error}") from None


def _variables(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, text in environment.items():
        if match := _VARIABLE.fullmatch(name):
            key = f"{match[1]}.{match[2]}".lower().replace("__", ".")
            yield key.replace("_", ".") if key.startswith(_OPTIONS_KEY) else key, text


def _split(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not equals or "." not in key:
        shown = re.sub(r"(?s)([^\w.]).+", r"\1...", key)  # what follows a mistyped `=` may be a secret
        raise SettingsError(f"--set needs SECTION.KEY=VALUE, such as model.factors=32, not {shown!r}.")
    return key.strip(), text


def _value(key: str, text: str) -> Any:
    """TOML, else text. librdkafka takes only text, so a password that looks like a number stays as typed."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return text if key.startswith(_OPTIONS_KEY) and not isinstance(value, str) else value
