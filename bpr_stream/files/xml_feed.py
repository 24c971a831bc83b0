"""Reads the items of an RSS or Atom feed, such as Google Merchant's, one at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from bpr_stream.errors import InputError
from bpr_stream.files.objects import MAX_DEPTH, Objects
from bpr_stream.files.table import Reject
from bpr_stream.files.text import open_bytes

_ROWS = ("item", "entry")
_GOOGLE = "base.google.com/"


def feed_objects(path: Path) -> Objects:
    """An element is a field, named without its prefix. One that repeats is a list. The file names its own encoding."""

    def objects(reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
        number = 0
        for number, element in enumerate(_row_elements(path), 1):
            yield number, _fields(element, 0)
        if not number:
            raise InputError(f"{path} is XML, but has no <item> or <entry>. Only RSS and Atom feeds are read.")

    return objects


def _row_elements(path: Path) -> Iterator[Element]:
    """Every element that has ended is dropped, unless it is within a row, so the tree never grows."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    ancestors = list[Element]()
    row = None
    try:
        with open_bytes(path) as stream:
            for event, element in iterparse(stream, ("start", "end")):
                if event == "start":
                    ancestors.append(element)
                    if row is None and _name(element) in _ROWS:
                        row = element
                    continue
                ancestors.pop()
                if row is not None and element is row:
                    yield row
                    row = None
                if row is None and ancestors:
                    ancestors[-1].remove(element)
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are not read. Export it without a DOCTYPE.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: the XML is truncated or damaged ({error}). Export it again.") from None


def _fields(element: Element, depth: int) -> dict[str, Any]:
    """Google's `g:id` or `g:title` counts in place of the feed's own."""
    googles = {_name(child) for child in element if _GOOGLE in child.tag}
    found: dict[str, list[Any]] = {}
    for child in element:
        name = _name(child)
        if _GOOGLE in child.tag or name not in googles:
            is_group = len(child) and not (child.text or "").strip() and depth < MAX_DEPTH
            value = _fields(child, depth + 1) if is_group else "".join(child.itertext()).strip()
            found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]
