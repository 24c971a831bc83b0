"""An item's title, for people to read in place of its id."""

from collections.abc import Collection, Mapping
from typing import Any

_FIELDS = ("title", "name")
_SHOWN_CHARACTERS = 40


def title_field(names: Collection[str]) -> str | None:
    """The first of the fields `title` and `name` that is among these, in any case."""
    by_usual_name = {name.strip().lower(): name for name in names} | {name: name for name in names}
    return next((by_usual_name[name] for name in _FIELDS if name in by_usual_name), None)


def title_in(fields: Mapping[str, Any]) -> str | None:
    """The field may have any type."""
    value = fields.get(title_field(fields) or "")
    return None if value is None else ", ".join(value) if isinstance(value, list) else str(value)


def shortened(title: str) -> str:
    return title if len(title) <= _SHOWN_CHARACTERS else title[: _SHOWN_CHARACTERS - 3].rstrip() + "..."


def readable(title: str) -> str:
    """On one line, without the invisible characters that shops' titles often have, such as soft hyphens."""
    return "".join(filter(str.isprintable, " ".join(title.split())))
