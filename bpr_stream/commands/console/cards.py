"""Describes a product for its card: its title, picture and price, from whichever fields the catalogue has for them."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from bpr_stream.lists.make import Lists
from bpr_stream.text.titles import readable, title_in

PICTURE_FIELD = re.compile(r"image|picture|photo|thumbnail", re.IGNORECASE)
_ADDRESS = re.compile(r"https?://\S+?(?=,\s|,https?://|\s|\Z)", re.IGNORECASE)  # a cell may have several
_TINTS = 8
_TITLE_CHARACTERS = 200


class Card(NamedTuple):
    """One product, as a page shows it."""

    id: str
    title: str  # its id, if it has none
    picture: str | None
    price: str | None
    is_hidden: bool
    note: str | None = None  # why it is in a list
    is_marked: bool = False

    @property
    def initials(self) -> str:
        """They stand in for a picture."""
        return "".join(word[0] for word in re.findall(r"[^\W_]+", self.title)[:2]).upper()

    @property
    def tint(self) -> int:
        """Titles that begin alike share a colour."""
        return zlib.crc32(self.title.partition(" ")[0].encode()) % _TINTS


def card_of(lists: Lists, item: str, note: str | None = None) -> Card:
    fields = lists.model.catalogue.item(item)
    title = readable((title_in(fields) or "")[:_TITLE_CHARACTERS]) or item
    picture = next(_pictures(fields), None)
    return Card(item, title, picture, _price(fields), lists.eligibility.is_hidden(item), note)


def cards_of(lists: Lists, items: Iterable[str]) -> list[Card]:
    return [card_of(lists, item) for item in items]


def _pictures(fields: Mapping[str, Any]) -> Iterator[str]:
    """Only an address of HTTP or HTTPS counts. The shortest name comes first, as in `image` before `extra_images`."""
    for name in sorted(filter(PICTURE_FIELD.search, fields), key=len):
        values = fields[name] if isinstance(fields[name], list) else [fields[name]]
        found = (_ADDRESS.match(value) for value in values if isinstance(value, str))
        yield from (each[0] for each in found if each)


def _price(fields: Mapping[str, Any]) -> str | None:
    name = min((name for name in fields if "price" in name.lower()), key=len, default=None)
    price = None if name is None else fields[name]
    if type(price) in (int, float):
        return f"{price:,.2f}"
    return f"{price:.20}" if isinstance(price, str) else None
