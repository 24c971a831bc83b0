"""Holds stored settings as plain values by key, and turns them into `Settings` and back.

A key is `SECTION.NAME`, as a campaign's is too, or `lists.named.NAME` for a named list. A longer key names a part of
one of those.
"""

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

import msgspec

from bpr_stream.config.keys import assign, steps_of
from bpr_stream.events.extract import EventExtractor
from bpr_stream.events.items import ItemExtractor
from bpr_stream.settings import Settings

Values = dict[str, Any]

TOPIC = "kafka.topic"
CAMPAIGNS = "campaigns"

# These sections describe one process or the way to a server, and they hold every secret.
_LOCAL_SECTIONS = ("kafka", "redis", "registry", "files", "metrics", "logs", "serve", "console")
STORED_SECTIONS = tuple(name for name in Settings.model_fields if name not in _LOCAL_SECTIONS)

# In a file of events, these name columns. On a topic, they name parts of a message.
EVENT_PATHS = (
    "events.user",
    "events.item",
    "events.type",
    "events.timestamp",
    "events.value",
    "events.id",
    "events.list",
)

_TABLES_BY_NAME = ("lists.named",)


def is_under(key: str, starts: Iterable[str]) -> bool:
    """Whether the key is one of these keys or sections, or a part of one."""
    return any(key == start or key.startswith(f"{start}.") for start in starts)


def is_stored(key: str) -> bool:
    return key == TOPIC or (is_under(key, STORED_SECTIONS) and key != "model.name")


def flattened(nested: Mapping[str, Any]) -> Values:
    values: Values = {}
    for section, table in nested.items():
        for name, value in table.items():
            key = f"{section}.{name}"
            if key in _TABLES_BY_NAME:
                values |= {f"{key}.{entry}": each for entry, each in value.items()}
            else:
                values[key] = value
    return values


def nested(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The values in tables, as a TOML file has them. A later layer beats an earlier one."""
    tables: dict[str, Any] = {}
    for values in layers:
        for key, value in values.items():
            assign(tables, key, copy.deepcopy(value))
    return tables


def combined(*layers: Mapping[str, Any]) -> Values:
    return flattened(nested(*layers))


def without(values: Values, keys: Iterable[str]) -> Values:
    """The values with these keys back at their defaults. A key may be a whole section, or a part of a value."""
    tables = nested(values)
    for key in keys:
        *path, name = steps_of(key)
        with suppress(KeyError, TypeError):
            del value_at(tables, path)[name]
    return flattened(tables)


def value_at(tables: Any, path: Iterable[str]) -> Any:
    for name in path:
        tables = tables[name]
    return tables


def explicit_values(settings: Settings) -> Values:
    """Every setting that was set, secrets too. A default is left out, as it does not always mean the same."""
    return flattened(settings.model_dump(exclude_unset=True))


def as_json(values: Values) -> Values:
    """The values as they will be read back from Redis or from a file."""
    plain: Values = msgspec.json.decode(msgspec.json.encode(values, enc_hook=_plain))
    return plain


def stored_values(settings: Settings) -> Values:
    return as_json({key: value for key, value in explicit_values(settings).items() if is_stored(key)})


def with_values(settings: Settings, *layers: Values) -> Settings:
    """The addresses and other local settings of `settings`, with these values for all that are stored."""
    local = {key: value for key, value in explicit_values(settings).items() if not is_stored(key)}
    return Settings.parse(nested(local, *layers))


def check_paths(settings: Settings) -> None:
    """Raise SettingsError for a path that would stop a trainer. `Settings` itself also allows columns' names."""
    EventExtractor(settings)
    ItemExtractor(settings)


def _plain(value: Any) -> Any:
    """A rule's condition may hold what Python offers and JSON does not, such as NumPy's numbers or pandas' times."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    return value.isoformat() if isinstance(value, date) else value.tolist()
