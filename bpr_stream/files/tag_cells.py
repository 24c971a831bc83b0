"""Splits a cell into tags: at a separator, or as the list that Python, JSON or PostgreSQL wrote."""

import ast
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from bpr_stream.events.fields import to_text

# What databases write for no value. `None` and `N/A` may be real tags, such as of a pattern or a size.
NULLS = frozenset({"", "NULL", "null", "\\N"})

_PYTHON_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PYTHON_PART = re.compile(rf"{_PYTHON_TEXT}|-?\d+(?:\.\d+)?|None|nan")
# NumPy prints an array with no commas, and Python a set in braces.
_PYTHON_LIST = re.compile(rf"[\[{{](?:(?:{_PYTHON_PART.pattern}),?\s*+)*+[\]}}]")
_POSTGRES_PART = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^\s",{}\\]++)')
_POSTGRES_LIST = re.compile(rf"\{{(?:(?:{_POSTGRES_PART.pattern})(?:,|(?=\}})))*+\}}")


def split_tags(text: str, separator: str | None) -> str | list[str] | None:
    """One text stays a text. A backslash keeps the separator after it, as WooCommerce writes a comma."""
    text = text.strip()
    listed = _listed(text) if text.startswith(("[", "{")) else None
    if listed is not None:
        return tags_in(listed, None)
    if not separator or separator not in text:
        return None if text in NULLS else text
    if "\\" + separator not in text:
        return _distinct(text.split(separator))
    parts = re.split(rf"(?<!\\){re.escape(separator)}", text)
    return _distinct(part.replace("\\" + separator, separator) for part in parts)


def tags_in(values: list[Any], separator: str | None) -> list[str] | None:
    """Raises TypeError if one of the values is an object or a list."""
    texts = [to_text(value) for value in values if value is not None]
    return _distinct([part for text in texts for part in text.split(separator)] if separator else texts)


def _distinct(texts: Iterable[str]) -> list[str] | None:
    tags = list(dict.fromkeys(map(str.strip, texts)))
    return (tags if NULLS.isdisjoint(tags) else [tag for tag in tags if tag not in NULLS]) or None


def _listed(text: str) -> list[Any] | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[str | int | float | bool | None])
    if _POSTGRES_LIST.fullmatch(text) and not text.startswith("{'"):
        return [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in _POSTGRES_PART.findall(text)]
    if _PYTHON_LIST.fullmatch(text):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):  # of unknown escapes
            values = [ast.literal_eval(part) for part in _PYTHON_PART.findall(text) if part != "nan"]
            msgspec.json.encode(values)  # raises for an escape that is no character
            return values
    return None
