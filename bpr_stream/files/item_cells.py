"""Gives the text cells of one catalogue field the type that the settings, its name or its whole column show."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from bpr_stream.errors import RejectedError
from bpr_stream.events.fields import MAX_TAGS
from bpr_stream.events.values import Failures, each, is_placeholder
from bpr_stream.files.rows import Column
from bpr_stream.records import FieldType
from bpr_stream.text.times import EPOCH

# `t` and `f` are PostgreSQL's. In capitals they are more often sizes or sexes.
_BOOLEANS = {
    spelling: flag
    for word, flag in (("true", True), ("false", False), ("yes", True), ("no", False))
    for spelling in (word, word.title(), word.upper())
} | {"t": True, "f": False}
_UNIT = r"[^\d\s.,+-]*+"
_AMOUNT = re.compile(rf"({_UNIT})\s*(-?[\d.,]*\d(?:[eE][-+]\d+)?)\s*({_UNIT})", re.ASCII)
# The first that fits counts. A code has a leading zero, or as many digits as a barcode.
_NUMBER_FORMS = {
    "whole": r"0|[1-9]\d{0,10}",
    "code": r"\d+",
    "points": r"[1-9]\d{0,2}\.\d{3}",  # a decimal, unless the column has decimal commas
    "commas": r"[1-9]\d{0,2},\d{3}",  # either, by the rest of the column
    "point": r"(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)?(\.\d+)?([eE][-+]\d+)?",
    "comma": r"(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?",
}
_NUMBER_FORM = re.compile("-?(?:" + "|".join(f"(?P<{name}>{form})" for name, form in _NUMBER_FORMS.items()) + ")")
_CURRENCY = re.compile("[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP")
_DAY_NUMBER = re.compile(r"[1-9][0-9]{3,4}(\.[0-9]+)?")  # as Unix time, on one of the first two days of 1970
_BEFORE_1970 = re.compile("-[0-9]{1,19}")
_CACHED_CELLS = 32_768
_ENOUGH_TEXTS = 1000


class FieldCells:
    """Give `observe` every chunk of the column, call `settle`, and then `convert` the chunks.

    In CSV, `is_text`, a `kind` of None follows from the cells, and values come out as `ItemChecker` would give them.
    In other formats only text cells of a known kind are read, and all still need that check.
    """

    def __init__(self, path: Path, name: str, kind: FieldType | None, separator: str | None, is_text: bool) -> None:
        self._path = path
        self.name = name
        self.kind = kind
        self._separator = separator
        self._is_text = is_text
        self.has_values = False
        self.warning: str | None = None
        self._forms = Counter[str]()
        self._units = Counter[str]()
        self._examples: dict[str, tuple[int, str]] = {}  # by form, its first line and cell
        self._form_of = lru_cache(_CACHED_CELLS)(_form_and_unit)
        self._read: Callable[[str], Any] | None = None
        self._has_decimal_commas = False
        self._unit = ""

    def observe(self, lines: Sequence[int], cells: Column) -> None:
        self.has_values = self.has_values or any(cell not in (None, "") for cell in cells)
        is_words = self._forms["text"] > max(_ENOUGH_TEXTS, self._forms.total() / 2)
        if self.kind == "number" or (self.kind is None and self._is_text and not is_words):
            texts = [cell for cell in cells if type(cell) is str]
            found = list(map(self._form_of, texts))
            for (form, unit), count in Counter(found).items():
                if form != "none":
                    seen = form if self.kind or not unit else "price" if _CURRENCY.fullmatch(unit) else "text"
                    self._forms[seen] += count
                    self._units[unit] += count
                    if seen not in self._examples:
                        text = texts[found.index((form, unit))]
                        self._examples[seen] = lines[cells.index(text)], text

    def settle(self, read_time: Callable[[object], int], may_have_decimal_commas: bool) -> None:
        self._has_decimal_commas = self._forms["comma"] > self._forms["point"]
        self._unit = next((unit for unit, _ in self._units.most_common() if unit), "")
        if self.kind is None and self._is_text:
            self.kind = self._inferred(may_have_decimal_commas)
        readers: dict[str | None, Callable[[str], Any] | None] = {
            "tags": lru_cache(_CACHED_CELLS)(self._tags),
            "text": lambda text: text.strip() or None,
            "number": lru_cache(_CACHED_CELLS)(partial(self._number, self._number_forms() | {"code"})),
            "boolean": lru_cache(_CACHED_CELLS)(self._flag),
            "time": partial(self._time, read_time),
        }
        self._read = readers.get(self.kind)

    def convert(self, cells: Column, failures: Failures) -> Column:
        read = self._read
        if read is None:
            return cells
        if not self._is_text:
            return each(cells, lambda cell: read(cell) if type(cell) is str else cell, failures)
        with suppress(RejectedError):
            if None not in cells:
                return list(map(read, cells))
        return each(cells, read, failures)

    def _inferred(self, may_have_decimal_commas: bool) -> FieldType:
        forms = self._forms
        numbers = self._number_forms() if may_have_decimal_commas or not self._has_decimal_commas else {"whole"}
        candidates: dict[FieldType, set[str]] = {"boolean": {"boolean"}, "number": numbers}
        for kind, fitting in candidates.items():
            if forms.keys() <= fitting:
                return kind
            odd = sorted(self._examples[form] for form in forms.keys() - fitting - {"code"})
            if odd and sum(forms[form] for form in forms if form in fitting | _like(kind)) > forms.total() / 2:
                self.warning = (
                    f"{self._path}, line {odd[0][0]}: {odd[0][1]!r:.60} makes the column {self.name!r} one of tags, "
                    f"though most of it looks like the type {kind}. Correct it, or set "
                    f"catalogue.fields.{self.name}.type."
                )
        return "tags"

    def _number_forms(self) -> set[str]:
        """Those that the rest of the column leaves no doubt about."""
        if self._has_decimal_commas:
            return {"whole", "points", "commas", "comma"}
        return {"whole", "points", "point"} | ({"commas"} if self._forms["point"] else set())

    def _tags(self, text: str) -> str | list[str] | None:
        if not self._separator or self._separator not in text:
            return text.strip() or None
        tags = list(dict.fromkeys(filter(None, map(str.strip, text.split(self._separator)))))
        if len(tags) > MAX_TAGS:
            raise self._misfit(text, f"which has {len(tags):,} tags; the limit is {MAX_TAGS}")
        return tags or None

    def _number(self, forms: set[str], text: str) -> float | None:
        form, unit = self._form_of(text)
        if form == "none":
            return None
        if unit not in ("", self._unit):
            raise self._misfit(text, f"but most of its column is in {self._unit!r}")
        if form in forms and (match := _AMOUNT.fullmatch(text.strip())):
            thousands, decimal = ".," if self._has_decimal_commas else ",."
            number = float(match[2].replace(thousands, "").replace(decimal, "."))
            if abs(number) < 1e300:
                return int(number) if number.is_integer() and abs(number) < 2**53 else number
        mark = "comma" if self._has_decimal_commas else "point"
        raise self._misfit(text, f"which is not plainly a number with a decimal {mark}")

    def _flag(self, text: str) -> bool | None:
        flag = (_BOOLEANS | {"1": True, "0": False}).get(text.strip().lower())
        if flag is None and not _is_blank(text):
            raise self._misfit(text, "which is neither true nor false")
        return flag

    def _time(self, read_time: Callable[[object], int], text: str) -> float | datetime | None:
        try:
            time_us = read_time(int(text) if text[:1] == "-" and _BEFORE_1970.fullmatch(text) else text)
            moment = EPOCH + timedelta(microseconds=time_us)
        except (RejectedError, OverflowError):
            if _is_blank(text):
                return None
            raise self._misfit(text, "which is not a time in a known form or in files.time_format") from None
        if 0 < time_us < 10**11 and _DAY_NUMBER.fullmatch(text):
            raise self._misfit(text, "which looks like a year or a spreadsheet's day number. Export it as a date")
        return time_us / 1e6 if self._is_text else moment

    def _misfit(self, text: str, why: str) -> RejectedError:
        return RejectedError("bad_field", f"The field {self.name!r} is {text!r:.60}, {why}.")


def _like(kind: FieldType) -> set[str]:
    """The forms that a person would take for this type."""
    return _NUMBER_FORMS.keys() - {"code"} | {"price"} if kind == "number" else set()


def _form_and_unit(text: str) -> tuple[str, str]:
    text = text.strip()
    match = _AMOUNT.fullmatch(text)
    if match:
        form = _NUMBER_FORM.fullmatch(match[2])
        return (form.lastgroup or "text", match[1] + match[3]) if form else ("text", "")
    return "boolean" if text in _BOOLEANS else "none" if _is_blank(text) else "text", ""


def _is_blank(text: str) -> bool:
    """Outside a field of tags or text, what exports write for no value is none."""
    return text.strip() in ("", "NA", "-") or is_placeholder(text)
