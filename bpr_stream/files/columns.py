"""Chooses the columns of a file that hold the user, the item, the event type, the time, the market and the id."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence

from bpr_stream.config.presets import PRESETS
from bpr_stream.errors import InputError
from bpr_stream.settings import Settings

ROLES = ("user", "item", "type", "timestamp")
REQUIRED = ("user", "item")

# For each role that the file has, the positions of its columns. The first that has a value counts.
Choice = dict[str, list[int]]

_USER = "(user|customer|visitor|client|member|shopper|buyer|reviewer)"
_ITEM = "(item|product|article|movie|book|track|song|video|content|listing)"
_KEY = "(id|uuid|key|code|no|number)"
_ACT = "(event|click|view|order|purchase|invoice|transaction|rating|review|interaction)"
_WHEN = "(timestamp|datetime|date|time|ts)"
_UNIT = "(utc|s|ms|us|ns|seconds|millis|micros)?"
# Best first. A later rank is looked at only where no earlier one matches.
_SPELLINGS = {
    "user": (
        f"{_USER}{_KEY}?|uid|custid",
        f".*{_USER}id|username|userpseudoid|anonymousid|distinctid",
    ),
    "item": (
        f"{_ITEM}{_KEY}?|iid|(product|item)?sku(id)?|stockcode|asin|isbn",
        f".*{_ITEM}id",
    ),
    "type": (
        "(event|action|interaction|behaviou?r)(type|name)?",
        "type",
        "rating",
    ),
    "timestamp": (
        f"({_ACT}|unix|created)?{_WHEN}{_UNIT}|(created|occurred|{_ACT}e?d)(at|on){_UNIT}|epoch{_UNIT}",
        f".*timestamp{_UNIT}|(sent|received)at|created",
        "(derived|event)?tstamp",
        "collectortstamp",
    ),
}
# Never chosen automatically, but suggested where a row has no user.
_OTHER_USER = ".*(anonymous|anon|cookie|session|device|guest)(id)?"


class ColumnError(InputError):
    """It is not clear which column to take."""


class NoColumnError(ColumnError):
    """A column that must be there is not. In a text file, a later row may yet be the header."""


def choose(own: Sequence[str], settings: Settings, location: str, folders: Iterable[str] = ()) -> Choice:
    """Take the columns that the settings name, and find the others by their usual spellings.

    The columns in the names of the file's `folders` come after its `own`.
    """
    known = set(map(plain, own))
    names = [*own, *("" if plain(name) in known else name for name in folders)]
    named = {role: _named(role, names, settings, location) for role in ROLES if _is_set(role, settings)}
    taken = {position for positions in named.values() for position in positions}
    free = ["" if position in taken else name for position, name in enumerate(names)]
    found = {role: _spelled_own_first(role, free, len(own), settings) for role in ROLES if role not in named}
    for role in REQUIRED:
        if found.get(role) == []:
            raise NoColumnError(
                f"{location}: no column looks like the {role}. The columns are {listing(names)}. "
                f"Name it, or give its number from 1, with --set events.{role}=COLUMN."
            )
    for role, positions in found.items():
        if len(positions) > 1:
            raise _ambiguous(f"events.{role}", names, positions, location)
    path = settings.lists.market_path
    found["market"] = positions_of(path, names)[:1] if path else []
    id_keys = PRESETS[settings.events.preset].message_ids(settings.events.id)
    found["id"] = [position for key in id_keys for position in positions_of(key, names)[:1]]
    return {role: positions for role in (*ROLES, "market", "id") if (positions := (named | found)[role])}


def choose_item_id(names: Sequence[str], settings: Settings, location: str) -> list[int]:
    """The columns that hold the id in a catalogue. `item` serves under any setting, as it does on the topic."""
    if settings.is_explicit("catalogue.item"):
        keys = settings.catalogue.item
        cause = f"catalogue.item is {listing(keys)}, but the columns are"
        positions = named_columns(keys, names, "catalogue.item", location) or positions_of("item", names)[:1]
    else:
        usual, *others = _SPELLINGS["item"]
        parents = parent_columns(names, settings)
        candidates = ["" if position in parents else name for position, name in enumerate(names)]
        cause = "no column looks like the item's id. The columns are"
        positions = _first_matches(("item", f"{usual}|id", *others, "variant(sku|id)"), candidates)
        if len(positions) > 1:
            raise _ambiguous("catalogue.item", names, positions, location)
    if not positions:
        raise NoColumnError(f"{location}: {cause} {listing(names)}. Name one with --set catalogue.item=COLUMN.")
    return positions


def parent_columns(names: Sequence[str], settings: Settings) -> list[int]:
    """The columns that may name a variant's product."""
    parent = settings.catalogue.parent
    keys = [*settings.catalogue.field(parent).path, parent] if parent else []
    return [position for key in keys for position in positions_of(key, names)]


def choose_id(role: str, names: Sequence[str], settings: Settings, location: str) -> list[int]:
    """The column of a list's users or items: the one that the settings name, or else one with a usual name."""
    keys = [*(settings.catalogue.item if role == "item" else ()), *settings.value(f"events.{role}")]
    named = [position for key in keys if not number(key) for position in positions_of(key, names)]
    usual, *others = _SPELLINGS[role]
    positions = named[:1] or _first_matches((f"{usual}|id", *others), names)
    if len(positions) > 1:
        raise _ambiguous(f"events.{role}", names, positions, location)
    if not positions:
        raise NoColumnError(
            f"{location}: no column looks like the {role}. The columns are {listing(names)}. Keep only the ids, "
            f"or name their column with --set events.{role}=COLUMN."
        )
    return positions


def named_columns(keys: Sequence[str], names: Sequence[str], setting: str, location: str) -> list[int]:
    """The positions of those of a setting's columns that the file has."""
    positions = []
    for key in keys:
        matches = positions_of(key, names)
        if len(matches) > 1:
            raise _ambiguous(setting, names, matches, location)
        positions += matches
    return positions


def positions_of(key: str, names: Sequence[str]) -> list[int]:
    """The columns with this number or name; failing those, with this name in another case or punctuation."""
    nth = number(key)
    if nth is not None:
        return [nth - 1] if 1 <= nth <= len(names) else []
    matches = [position for position, name in enumerate(names) if name == key]
    if matches or not plain(key):
        return matches
    return [position for position, name in enumerate(names) if plain(name) == plain(key)]


def fallback_advice(role: str, names: Sequence[str], taken: Sequence[int]) -> str:
    """Advice for rows with no id: how to fall back on another column, if one looks suitable."""
    others = [
        name
        for position, name in enumerate(names)
        if position not in taken
        and (is_spelling(role, name) or (role == "user" and re.fullmatch(_OTHER_USER, plain(name))))
    ]
    if not others:
        return ""
    keys = json.dumps([*(names[position] for position in taken), others[0]], ensure_ascii=False)
    return f"To take {others[0]!r} in those rows, --set {shlex.quote(f'events.{role}={keys}')}."


def is_spelling(role: str, name: str) -> bool:
    return any(re.fullmatch(pattern, plain(name)) for pattern in _SPELLINGS[role])


def unnamed_column(nth: int) -> str:
    """The name of a column in a file with no header."""
    return f"column {nth}"


def number(key: str) -> int | None:
    """The column's number, where a setting gives one in place of a name."""
    return int(key) if re.fullmatch("[0-9]{1,9}", key) else None


def _is_set(role: str, settings: Settings) -> bool:
    return settings.is_explicit(f"events.{role}")


def _named(role: str, names: Sequence[str], settings: Settings, location: str) -> list[int]:
    keys: tuple[str, ...] = settings.value(f"events.{role}")
    positions = named_columns(keys, names, f"events.{role}", location)
    if keys and not positions:
        none = "" if role in REQUIRED else f", or do without by --set 'events.{role}=[]'"
        raise NoColumnError(
            f"{location}: events.{role} is {listing(keys)}, but the columns are {listing(names)}. "
            f"Name one, or give its number from 1, with --set events.{role}=COLUMN{none}."
        )
    return positions


def _spelled_own_first(role: str, names: Sequence[str], own: int, settings: Settings) -> list[int]:
    """Prefer the file's columns: a folder's `date` must not displace exact times. But its `event` beats a `rating`."""
    inside = _spelled(role, names[:own], settings)
    anywhere = _spelled(role, names, settings)
    return inside if inside and (role != "type" or inside[0] in anywhere) else anywhere


def _spelled(role: str, names: Sequence[str], settings: Settings) -> list[int]:
    """The columns with a usual name for the role. The setting's default name is tried first, as for a message."""
    return _first_matches((*settings.value(f"events.{role}"), *_SPELLINGS[role]), names)


def _first_matches(patterns: Iterable[str], names: Sequence[str]) -> list[int]:
    spellings = list(map(plain, names))
    for pattern in patterns:
        matches = [position for position, name in enumerate(spellings) if re.fullmatch(pattern, name)]
        if matches:
            return matches
    return []


def plain(name: str) -> str:
    """A column's name as it is compared: without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _ambiguous(setting: str, names: Sequence[str], positions: list[int], location: str) -> InputError:
    role = setting.removesuffix(".path").rpartition(".")[2]
    rivals = [names[position] for position in positions]
    keys = rivals if len(set(rivals)) == len(rivals) else [str(position + 1) for position in positions]
    ways = " or ".join(f"--set {shlex.quote(f'{setting}={key}')}" for key in keys[:5])
    return ColumnError(f"{location}: the {role} could be any of {listing(rivals)}. Choose with {ways}.")


def listing(names: Sequence[str], most: int = 30) -> str:
    return ", ".join(f"{name[:60]!r}" for name in names[:most]) + (", ..." if len(names) > most else "")
