"""Reads the header and the numbered rows of a CSV or TSV file.

DuckDB finds the separator. The standard library splits the cells, because DuckDB's reader gives no line
numbers and, where it pads short rows, drops all that follows an unclosed quote silently.
"""

import csv
import glob
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import duckdb

from bpr_stream.errors import InputError
from bpr_stream.files.columns import REQUIRED, ROLES, Choice, NoColumnError, choose, is_spelling, number
from bpr_stream.files.folders import folder_columns
from bpr_stream.files.rows import CHUNK_ROWS, Chunk, Reject, chunked
from bpr_stream.files.text import MAX_LINE_BYTES, read_lines
from bpr_stream.settings import Settings

HEAD_ROWS = 50  # the header is among these
# `csv` splits on one character only. This one stands in for a longer separator, as UTF-8 cannot hold it.
_STAND_IN = "\ud800"
# Each mode can be misled: the first by a title line, the second by cells that hold lists, the third by quoted TSV.
_SNIFF_MODES = ("ignore_errors = true", "strict_mode = true", "null_padding = true, strict_mode = false")
_LINE_BREAK = re.compile(r"\r\n?|\n")

Record = tuple[int, list[str]]


class CsvSource:
    """`warnings` says, by kind, what may have been misread. It is complete after a whole pass."""

    _ROW = "event"

    def __init__(self, path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.path = path
        self._quote = settings.files.quote
        self._folders = folder_columns(path)
        given = settings.files.separator
        if given and set(given) & {self._quote, "\r", "\n"}:
            raise InputError(f"files.separator cannot be {given!r}. Try --set 'files.separator=;'.")
        separators = [given.replace("\\t", "\t")] if given else self._likely_separators(db, scratch)
        failures = {}
        for separator in dict.fromkeys(separators):
            try:
                self._read_head(separator, settings)
                return
            except InputError as error:
                failures[separator] = error
        raise failures[max(separators, key=separators.count)]

    def _likely_separators(self, db: duckdb.DuckDBPyConnection, scratch: Path) -> list[str]:
        return _sniff(self.path, self._quote, db, scratch)

    def _read_head(self, separator: str, settings: Settings) -> None:
        self._separator = separator
        self._padded = False
        self.warnings: dict[str, str] = {}
        records = (record for chunk in self._split() for record in zip(*chunk, strict=True))
        head = list(islice((record for record in records if filled(record[1])), HEAD_ROWS))
        if not head:
            raise InputError(f"{self.path} is empty. Check the export, or leave the file out.")
        try:
            self._header_line, self.names, self.choice = self._find_header(head, settings)
        except NoColumnError as error:
            raise InputError(f"{error} {self._advice(head)}") from None
        # Spaces belong to an id, unless the header shows that one follows every separator.
        self._padded = self._header_line > 0 and all(name.startswith(" ") for name in self.names[1:])
        if self._padded:
            self.names = self.names[:1] + [name.lstrip(" ") for name in self.names[1:]]
        if not self._header_line:
            self._note_possible_header(*head[0])

    def _note_possible_header(self, line: int, cells: list[str]) -> None:
        """Warn if the first row may be a header."""
        # Ids and times often begin with a digit. Names do not, except for the 0, 1, 2 that pandas writes.
        taken = {role: cells[at[0]] for role, at in self.choice.items() if at[0] < len(cells)}
        is_counting = cells == [str(position) for position in range(len(cells))]
        if is_counting or not any(cell[:1].isdigit() for cell in taken.values()):
            names = " ".join(f"--set {shlex.quote(f'events.{role}={cell[:60]}')}" for role, cell in taken.items())
            way = "remove it" if is_counting or not names.isprintable() else f"give the columns by name: {names}"
            self.warnings["header"] = (
                f"{self.path}, line {line} was taken as data, as the columns are given by number. "
                f"If it is a header, {way}."
            )

    def _note_swallowed_rows(self, lines: Sequence[int], rows: list[list[str]]) -> None:
        """Warn if a stray quote seems to have opened a cell that spans several lines, each as wide as a row."""
        for line, cells in zip(lines, rows, strict=True):
            parts = _LINE_BREAK.split(self._separator.join(cells))
            whole = sum(part.count(self._separator) == len(self.names) - 1 for part in parts)
            if whole > max(1, len(parts) / 2):
                self.warnings["quote"] = (
                    f"{self.path}, line {line}: a quoted cell runs to line {line + len(parts) - 1} and swallows lines "
                    f"that look like rows, so their {self._ROW}s are lost. If quotes are plain text in this file, "
                    "--set files.quote=none."
                )
                return

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        for lines, rows in self._split():
            if not isinstance(lines, range) and "quote" not in self.warnings:  # a range has one line to each row
                self._note_swallowed_rows(lines, rows)
            if lines[0] > self._header_line and set(map(len, rows)) == {len(self.names)}:
                columns = list(zip(*rows, strict=True))
                chosen = [columns[position] for position in positions]
                # Neither a blank row nor a second header is among them, so none needs a closer look.
                if all(map(str.strip, chosen[0])) and self.names[positions[0]] not in chosen[0]:
                    yield lines, chosen
                    continue
            tidy = self._tidy(zip(lines, rows, strict=True), reject)
            yield from chunked((line, [cells[position] for position in positions]) for line, cells in tidy)

    def _tidy(self, records: Iterator[Record], reject: Reject) -> Iterator[Record]:
        """The rows that hold data, each at least as wide as the header."""
        header = self.names
        header_line = self._header_line
        width = len(self.names)
        for line, cells in records:
            if line == header_line or not "".join(cells).strip():
                continue
            if line < header_line:
                if filled(cells) >= filled(header):  # anything narrower is a title
                    reject(line, "bad_row", f"The row is above the header, which is on line {header_line}.")
            elif cells == header:
                reject(line, "bad_row", "The row repeats the header.")
            elif filled(cells[width:]):
                # An unquoted separator has moved the cells, so none of them can be trusted.
                reject(line, "bad_row", f"The row has {len(cells)} cells, but the file has {width} columns.")
            else:
                yield line, cells + [""] * (width - len(cells))

    def _split(self) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Every row's cells, a chunk at a time, with the lines on which the rows begin."""
        separator = self._separator
        lines = read_lines(self.path)
        long = len(separator) > 1
        if long:
            lines = (line.replace(separator, _STAND_IN) for line in lines)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        delimiter = _STAND_IN if long else separator
        quote = None if self._quote == "none" else self._quote
        quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=delimiter, quotechar=quote, quoting=quoting, skipinitialspace=self._padded, strict=True
        )
        try:
            while True:
                first = reader.line_num + 1
                rows: list[list[str]] = []
                rows.extend(islice(reader, CHUNK_ROWS))  # keeps the rows before an error, to find its line
                if not rows:
                    return
                if long:
                    rows = [[cell.replace(_STAND_IN, separator) for cell in cells] for cells in rows]
                spanned = range(first, reader.line_num + 1)
                yield spanned if len(spanned) == len(rows) else _starts(first, rows)[:-1], rows
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {_starts(first, rows)[-1]}: the quoting is broken ({error}). "
                f"Close the quote, and write a quote inside a cell as {self._quote * 2}. "
                "If quotes are plain text in this file, --set files.quote=none. "
                f"If the separator is not {separator!r}, give it with --set files.separator=TEXT."
            ) from None

    def _find_header(self, head: list[Record], settings: Settings) -> tuple[int, list[str], Choice]:
        """The header's line (0 where there is none), the columns' names, and those chosen."""
        keys = {role: settings.value(f"events.{role}") for role in ROLES}
        given = [key for role in ROLES if settings.is_explicit(f"events.{role}") for key in keys[role]]
        numbers = {role: nth for role in ROLES if keys[role] and (nth := number(keys[role][0]))}
        if all(number(key) or key in self._folders for key in given) and numbers.keys() >= set(REQUIRED):
            # Numbers fit any row, so the first that has both ids is a header only if it reads like one.
            for line, cells in head:
                at = {role: cells[nth - 1] for role, nth in numbers.items() if nth <= len(cells)}
                if all(at.get(role) for role in REQUIRED):
                    spelled = {role for role, cell in at.items() if is_spelling(role, cell)}
                    if "timestamp" in spelled or spelled >= set(REQUIRED):
                        return line, cells, choose(cells, settings, f"{self.path}, line {line}", self._folders)
                    break
            # The commonest width, so that one row with a stray separator does not add a column.
            widths = [len(cells) for _, cells in head]
            width = max(*numbers.values(), max(widths, key=widths.count))
            names = [f"column {nth}" for nth in range(1, min(width, max(widths)) + 1)]
            return 0, names, choose(names, settings, str(self.path), self._folders)
        failures = []
        for line, cells in head:
            try:
                if filled(cells) > 1 or len(cells) == 1 == max(len(row) for _, row in head):
                    return line, cells, choose(cells, settings, f"{self.path}, line {line}", self._folders)
            except NoColumnError as error:
                failures.append((filled(cells), error))
        default = 0, NoColumnError(f"{self.path}: no row has both a user and an item.")
        raise max(failures, key=itemgetter(0), default=default)[1]

    def _advice(self, head: list[Record]) -> str:
        if all(len(cells) == 1 for _, cells in head):
            return "No separator was found: give it as in --set files.separator=::"
        return (
            "For a file with no header, give numbers, as in --set events.user=1 --set events.item=2, and the time's "
            f"with --set events.timestamp=NUMBER. If the separator is not {self._separator!r}, "
            "give it with --set files.separator=TEXT."
        )


def _starts(first: int, rows: list[list[str]]) -> list[int]:
    """The line on which each row begins, and then the line after the last: quoted cells hold line breaks."""
    heights = (1 + len(_LINE_BREAK.findall(" ".join(cells))) for cells in rows)
    return list(accumulate(heights, initial=first))


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _sniff(path: Path, quote: str, db: duckdb.DuckDBPyConnection, scratch: Path) -> list[str]:
    """The separator that DuckDB finds in each of its modes."""
    with scratch.open("w", encoding="utf-8", newline="") as sample:
        head = "".join(islice(filter(str.strip, read_lines(path)), HEAD_ROWS))
        sample.write(head if quote == '"' else head.replace('"', ""))
    separators = []
    for mode in _SNIFF_MODES:
        query = f"SELECT Delimiter FROM sniff_csv(?, all_varchar = true, header = false, {mode})"
        with suppress(duckdb.InvalidInputException):
            separators.append(db.execute(query, [glob.escape(str(scratch))]).fetchall()[0][0])
    scratch.unlink()
    return separators or [","]  # reading with it will say what is wrong, and on which line
