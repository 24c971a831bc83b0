"""Tells how a text cell spells a number, and reads a column of plain numbers at once."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from bpr_stream.events.values import is_placeholder
from bpr_stream.files.table import Column

# `t` and `f` are PostgreSQL's. In capitals they are more often sizes or sexes.
BOOLEANS = {
    spelling: flag
    for word, flag in (("true", True), ("false", False), ("yes", True), ("no", False))
    for spelling in (word, word.title(), word.upper())
} | {"t": True, "f": False}
# The first that fits counts. A code has a leading zero, or as many digits as a barcode.
NUMBER_FORMS = {
    "whole": r"0|[1-9]\d{0,10}",
    "code": r"\d+",
    "points": r"[1-9]\d{0,2}\.\d{3}",  # a decimal, unless the file has decimal commas
    "commas": r"[1-9]\d{0,2},\d{3}",  # either, by the rest of the file
    "point": r"(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)?(\.\d+)?([eE][-+]\d+)?",
    "comma": r"(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?",
}
_UNIT = r"[^\d\s.,+-]*+"
_AMOUNT = re.compile(rf"({_UNIT})\s*(-?[\d.,]*\d(?:[eE][-+]\d+)?)\s*({_UNIT})", re.ASCII)
_NUMBER_FORM = re.compile("-?(?:" + "|".join(f"(?P<{name}>{form})" for name, form in NUMBER_FORMS.items()) + ")")
# Cells of the forms `whole` and `point`, or empty, each followed by a comma.
_PLAIN_CELLS = re.compile(r"(?:(?:-?+(?:0|[1-9][0-9]{0,10}+)(?:\.[0-9]{1,2}+)?+)?+,)*+")
_ERROR = re.compile(r"-?(?i:inf|infinity)|#(DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?|#+)")
_GROUPED = re.compile(
    r"(?<![\d.,])[1-9]\d{0,2}(?:[\u00a0\u202f'\u2019]\d{3})+(?!\d)"
)  # a plain space may part two sizes
_ASCII = {0xFF0C + nth: mark for nth, mark in enumerate(",-./0123456789")} | {0x2212: "-"}
_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_ZERO_FRACTION = re.compile(r"\.00?,")


@lru_cache(maxsize=32_768)
def form_and_unit(text: str) -> tuple[str, str]:
    """The form is one of NUMBER_FORMS, or `boolean`, `none`, `error` or `text`."""
    text = text.strip()
    if _ERROR.fullmatch(text):
        return "error", ""
    match = _match_amount(text)
    if match:
        form = _NUMBER_FORM.fullmatch(match[2])
        return (form.lastgroup or "text", match[1] + match[3]) if form else ("text", "")
    return "boolean" if text in BOOLEANS else "none" if is_blank(text) else "text", ""


def amount(text: str, has_decimal_comma: bool) -> float:
    """The number in a text that has one of NUMBER_FORMS."""
    thousands, decimal = ".," if has_decimal_comma else ",."
    match = _match_amount(text.strip())
    assert match
    return float(match[2].replace(thousands, "").replace(decimal, "."))


def _match_amount(text: str) -> re.Match[str] | None:
    """Also as spreadsheets format it: with other marks for thousands, in full width, or with the minus as (2) or 2-."""
    if not text.isascii() or "'" in text:
        text = _GROUPED.sub(lambda found: "".join(filter(str.isdigit, found[0])), text)
        text = text.translate(_ASCII)
    negative = _NEGATIVE.fullmatch(text)
    return _AMOUNT.fullmatch(f"-{negative[1] or negative[2]}" if negative else text)


def plain_numbers(cells: Column) -> str | None:
    """The cells, each with a comma after it, if all are empty or spell a number as 12 or 8.50 do."""
    try:
        text = ",".join(cells) + ","
    except TypeError:
        return None
    return text if text.count(",") == len(cells) and _PLAIN_CELLS.fullmatch(text) else None


def read_plain_numbers(text: str) -> list[Any]:
    """`text` is from `plain_numbers`. 8.0 is 8, as on the topic."""
    filled = f",{_ZERO_FRACTION.sub(',', text)}".replace(",,", ",null,").replace(",,", ",null,")
    return msgspec.json.decode(f"[{filled[1:-1]}]", type=list)


def is_blank(text: str) -> bool:
    """Outside a field of tags or text, what exports write for no value is none."""
    return text.strip() in ("", "NA", "-") or is_placeholder(text)
