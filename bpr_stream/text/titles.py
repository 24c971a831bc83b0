"""An item's title, for people to read in place of its id."""

from collections.abc import Mapping
from typing import Any

_FIELDS = ("title", "name")
_SHOWN_CHARACTERS = 40


def title_in(fields: Mapping[str, Any]) -> str | None:
    """The first of the fields `title` and `name` that the item has, in any case. It may have any type."""
    by_usual_name = {name.strip().lower(): value for name, value in fields.items()} | dict(fields)
    value = next((by_usual_name[name] for name in _FIELDS if name in by_usual_name), None)
    return None if value is None else ", ".join(value) if isinstance(value, list) else str(value)


def shortened(title: str) -> str:
    return title if len(title) <= _SHOWN_CHARACTERS else title[: _SHOWN_CHARACTERS - 3].rstrip() + "..."


def readable(title: str) -> str:
    """On one line, without the invisible characters that shops' titles often have, such as soft hyphens."""
    return "".join(filter(str.isprintable, " ".join(title.split())))
