"""Gives the cells of one catalogue field the type that the settings, its name or its whole column show."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.fields import MAX_TAGS, to_text
from bpr_stream.events.values import Failures, each, is_placeholder, to_id
from bpr_stream.files.dates import TimeColumn
from bpr_stream.files.number_cells import (
    BOOLEANS,
    NUMBER_FORMS,
    amount,
    form_and_unit,
    is_blank,
    plain_numbers,
    read_plain_numbers,
)
from bpr_stream.files.table import Column, Table
from bpr_stream.files.tag_cells import NULLS, split_tags, tags_in
from bpr_stream.records import FieldType
from bpr_stream.text.times import EPOCH

_FLAGS = BOOLEANS | {"1": True, "0": False}
_CURRENCY = re.compile("[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP")
_NO_UNIX_TIME = re.compile(r"[1-9][0-9]{3,4}(\.[0-9]+)?|(19|20)[0-9]{6}")  # a year, a day number or a date
_BEFORE_1970 = re.compile("-[0-9]{1,19}")
_YEAR_US = 365 * 86_400 * 10**6
_CACHED_CELLS = 32_768
_ENOUGH_TEXTS = 1000
# The forms of cells that are not text, beside those of `form_and_unit`.
_TYPED_FORMS = {bool: "flag", int: "value", float: "value", list: "list", dict: "object"}


class _Remembered(dict[str | None, Any]):
    """The values of the texts that were read lately."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __missing__(self, text: str | None) -> Any:
        if len(self) > _CACHED_CELLS:
            self.clear()
        value = self[text] = None if text is None else self._read(text)
        return value


class FieldCells:
    """Give `observe` every chunk of the column, call `settle`, and then `convert` the chunks.

    A `kind` of None follows from the cells. Values come out as a message has them, so a time is ISO 8601 in UTC.
    With `is_id`, each cell is the id of another item.
    """

    def __init__(
        self, table: Table, name: str, kind: FieldType | None, separator: str | None, times: TimeColumn, *, is_id: bool
    ) -> None:
        self._path = table.path
        self._is_text = table.is_text
        self._may_have_decimal_comma = table.separator == ";"  # as spreadsheets separate where they write 8,50
        self.name = name
        self.kind = kind
        self.holds_ids = kind == "tags" and not separator  # whether its cells may be ids that have become floats
        self._given_separator = separator
        self._separator = separator or ("|" if table.is_text else None)
        self._is_id = is_id
        self._times = times
        self.has_values = False
        self.warning: str | None = None
        self._forms = Counter[str]()
        self._units = Counter[str]()
        self._examples: dict[str, tuple[int, Any]] = {}  # by form, its first line and cell
        self._has_only_bits = True  # whether its numbers are all 0 or 1
        self._has_decimal_comma = False
        self._file_has_decimal_point = False
        self._unit = ""

    def observe(self, lines: Sequence[int], cells: Column) -> None:
        try:
            self.has_values = bool("".join(cells)) or self.has_values
            texts = cells
        except TypeError:
            texts = [cell for cell in cells if type(cell) is str]
            self._observe_typed(lines, cells)
            self.has_values = self.has_values or any(texts)
        is_words = self._forms["text"] > max(_ENOUGH_TEXTS, self._forms.total() / 2)
        if not texts or not (self.kind == "number" or (self.kind is None and not is_words)):
            return
        plain = plain_numbers(texts) if self._examples.keys() & {"whole", "point"} else None
        if plain and ("point" in self._examples or "." not in plain):
            points = plain.count(".")
            self._forms += Counter(point=points, whole=len(texts) - texts.count("") - points)
            self._has_only_bits = self._has_only_bits and {"0", "1", ""}.issuperset(texts)
            return
        for text, count in Counter(texts).items():
            form, unit = form_and_unit(text)
            if form not in ("none", "error"):
                form = form if self.kind or not unit else "price" if _CURRENCY.fullmatch(unit) else "text"
                self._units[unit] += count
                self._has_only_bits = self._has_only_bits and (form != "whole" or text in _FLAGS)
                self._note(form, count, text, lines, cells)

    @property
    def decimal_marks(self) -> Counter[str]:
        """How many of its cells can only have a decimal `point`, and a decimal `comma`, if it holds numbers."""
        is_numbers = self.kind == "number" or (
            self._may_have_decimal_comma and self._forms.keys() <= NUMBER_FORMS.keys() - {"code"}
        )
        is_numbers = is_numbers or self._forms.keys() <= {"whole", "points", "point"}
        return Counter({form: self._forms[form] for form in ("point", "comma") if is_numbers})

    def settle(self, file_marks: Counter[str]) -> None:
        """`file_marks` adds up the `decimal_marks` of the file's columns. It counts where the column has none."""
        marks = self._forms if self._forms["point"] or self._forms["comma"] else file_marks
        self._has_decimal_comma = marks["comma"] > marks["point"]
        self._file_has_decimal_point = marks["point"] > marks["comma"]
        self._unit = next((unit for unit, _ in self._units.most_common() if unit), "")
        self.kind = self.kind or self._inferred()
        is_open = self._may_have_decimal_comma and not (marks["point"] or marks["comma"])
        if self.kind == "number" and is_open and self._forms["points"]:
            line, cell = self._examples["points"]
            raise InputError(
                f"{self._path}, line {line}: {cell!r} in the column {self.name!r} is ambiguous, as no other number "
                "tells whether the point marks thousands or decimals. Export it with no thousands mark or with two "
                "decimals, or separate the columns by commas if it is a decimal point."
            )

    def convert(self, cells: Column, failures: Failures) -> Column:
        """A cell that does not fit gives None, and its error goes into `failures`."""
        with suppress(TypeError, ValueError, RejectedError, OverflowError):
            return self._convert_texts(cells)
        return each(cells, self._read, failures)

    def _convert_texts(self, cells: Column) -> Column:
        """The quick ways, for a chunk whose cells are all good texts. Any other raises an error."""
        if self.kind == "number" and not self._has_decimal_comma and (plain := plain_numbers(cells)):
            return read_plain_numbers(plain)
        if self.kind == "time":
            return self._convert_times(cells)
        has_nones = not all(cells) and None in cells
        text = "".join([cell for cell in cells if cell is not None] if has_nones else cells)
        is_whole = self.kind == "tags" and not any(mark in text for mark in ("[", "{", self._separator or "["))
        is_words = self.kind == "text" and '["' not in text and "['" not in text
        if (is_words or (is_whole and not self._is_id)) and not has_nones:
            texts = list(map(str.strip, cells))
            return texts if NULLS.isdisjoint(texts) else [None if each in NULLS else each for each in texts]
        return list(map(self._remembered.__getitem__, cells))

    def _convert_times(self, cells: Column) -> Column:
        """Raises ValueError unless every cell is empty or a time after 1970, and so needs no closer look."""
        filled = cells if all(cells) else [cell for cell in cells if cell not in (None, "")]
        failures: Failures = {}
        times_us = self._times.read_all(filled, failures) if filled else []
        if failures or min(times_us) < _YEAR_US:
            raise ValueError
        moments = np.array(times_us, "datetime64[us]").tolist()
        if type(max(moments)) is not datetime:  # past the year 9999
            raise ValueError
        # This gives what `isoformat` does, several times faster.
        texts = iter((msgspec.json.encode(moments).decode()[2:-2].replace('","', "+00:00,") + "+00:00").split(","))
        return list(texts) if filled is cells else [None if cell in (None, "") else next(texts) for cell in cells]

    @cached_property
    def _remembered(self) -> _Remembered:
        return _Remembered(self._read)

    def _observe_typed(self, lines: Sequence[int], cells: Column) -> None:
        for kind, count in Counter(map(type, cells)).items():
            if kind not in _TYPED_FORMS:
                continue
            form = _TYPED_FORMS[kind]
            own: list[Any] = [cell for cell in cells if type(cell) is kind]
            if kind is list:
                own = list(filter(None, own))
                form = "object" if own and all(isinstance(cell[0], dict | list) for cell in own) else form
            elif form == "value":
                self._has_only_bits = self._has_only_bits and {0, 1}.issuperset(own)
            if own:
                self.has_values = self.has_values or form != "object"
                self._note(form, count, own[0], lines, cells)

    def _note(self, form: str, count: int, cell: Any, lines: Sequence[int], cells: Column) -> None:
        self._forms[form] += count
        if form not in self._examples:
            self._examples[form] = lines[cells.index(cell)], cell

    def _inferred(self) -> FieldType:
        """JSON and Parquet keep their types, so there a text is a number only among real numbers."""
        forms = self._forms
        found = forms.keys() - {"object"}
        is_plain = self._may_have_decimal_comma or not forms["comma"]
        numbers = {"value"} | (self._number_forms if is_plain or not self._has_decimal_comma else {"whole"})
        booleans = {"boolean", "flag"} | ({"value", "whole"} if forms["flag"] and self._has_only_bits else set())
        candidates: dict[FieldType, set[str]] = {"boolean": booleans, "number": numbers}
        for kind, fitting in candidates.items():
            if not (self._is_text or forms["flag" if kind == "boolean" else "value"]):
                continue
            if found <= fitting:
                return kind
            odd = [self._examples[form] for form in found - fitting - {"code"}]
            alike = fitting | (NUMBER_FORMS.keys() - {"code"} | {"price"} if kind == "number" else set())
            if odd and sum(forms[form] for form in alike) > forms.total() / 2:
                line, cell = min(odd, key=lambda example: example[0])
                self.warning = (
                    f"{self._path}, line {line}: {cell!r:.60} makes the column {self.name!r} one of tags, though most "
                    f"of it looks like the type {kind}. Correct it, or set catalogue.fields.{self.name}.type."
                )
        return "tags"

    @cached_property
    def _number_forms(self) -> set[str]:
        """Those that the rest of the column, or of the file, leaves no doubt about."""
        if self._has_decimal_comma:
            return {"whole", "points", "commas", "comma"}
        has_point = self._forms["point"] or self._file_has_decimal_point
        return {"whole", "points", "point"} | ({"commas"} if has_point else set())

    def _read(self, cell: Any) -> Any:
        try:
            if self._is_id:
                return self._id(cell)
            match self.kind:
                case "number":
                    return self._number(cell)
                case "boolean":
                    return self._flag(cell)
                case "time":
                    return self._time(cell)
                case "text":
                    return self._text(cell)
            return self._tags(cell)
        except TypeError:
            if cell == []:
                return None
            raise self._misfit(cell, f"which does not suit the type {self.kind}") from None

    def _id(self, cell: Any) -> str | None:
        """It is kept exactly, as the id that it refers to is."""
        if cell == "" or is_placeholder(cell):
            return None
        try:
            return to_id(cell, "item")
        except RejectedError:
            raise self._misfit(cell, "which is not one item's id") from None

    def _text(self, cell: Any) -> str | None:
        """A list is its paragraphs."""
        if type(cell) is str and cell.startswith(("['", '["')):
            cell = split_tags(cell, None) or ""
        parts = [part for part in cell if part is not None] if type(cell) is list else [cell]
        text = "\n".join(filter(None, map(to_text, parts))).strip()
        return None if text in NULLS else text

    def _tags(self, cell: Any) -> str | list[str] | None:
        if type(cell) is list:
            tags: str | list[str] | None = tags_in(cell, self._given_separator)
        else:
            tags = split_tags(to_text(cell), self._separator)
        if type(tags) is list and len(tags) > MAX_TAGS:
            raise self._misfit(cell, f"which has {len(tags):,} tags; the limit is {MAX_TAGS}")
        return tags

    def _number(self, cell: Any) -> float | None:
        if type(cell) is str:
            form, unit = form_and_unit(cell)
            if form == "none":
                return None
            if unit not in ("", self._unit):
                raise self._misfit(cell, f"but most of its column is in {self._unit!r}")
            if form != "code" and form not in self._number_forms:
                mark = "comma" if self._has_decimal_comma else "point"
                raise self._misfit(cell, f"which is not plainly a number with a decimal {mark}")
        number = amount(cell, self._has_decimal_comma) if type(cell) is str else cell
        if not -1e300 < number < 1e300:
            raise self._misfit(cell, "which is too large")
        return int(number) if not number % 1 and abs(number) < 2**53 else float(number)

    def _flag(self, cell: Any) -> bool | None:
        text = to_text(cell)
        flag = _FLAGS.get(text.strip().lower())
        if flag is None and not is_blank(text):
            raise self._misfit(cell, "which is neither true nor false")
        return flag

    def _time(self, cell: Any) -> str | None:
        text = to_text(cell)
        try:
            time_us = self._times.read(int(text) if _BEFORE_1970.fullmatch(text) else cell)
            moment = EPOCH + timedelta(microseconds=time_us)
        except (RejectedError, OverflowError):
            if is_blank(text):
                return None
            raise self._misfit(cell, "which is not a time in a known form or in files.time_format") from None
        if moment.year == 1970 and _NO_UNIX_TIME.fullmatch(text):
            raise self._misfit(cell, "which looks like a year, a date or a day number. Export it as in 2026-03-14")
        return moment.isoformat()

    def _misfit(self, cell: object, why: str) -> RejectedError:
        return RejectedError("bad_field", f"The field {self.name!r} is {cell!r:.60}, {why}.")
