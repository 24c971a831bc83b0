"""Finds the separator of a CSV or TSV file, and splits it into numbered rows.

The standard library splits the cells. DuckDB's reader numbers no rows, refuses mixed line endings and Windows'
encodings, and, where it pads short rows, silently drops all that follows an unclosed quote.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

from bpr_stream.errors import InputError
from bpr_stream.files.columns import NoColumnError
from bpr_stream.files.layouts import Layout
from bpr_stream.files.sheets import HEAD_ROWS, Rows, sheet_table
from bpr_stream.files.table import CHUNK_ROWS, Table
from bpr_stream.files.text import MAX_LINE_BYTES, read_blocks, read_lines

_SEPARATORS = ",\t;|"
_HEAD_LINES = 2000  # a description may have many
# `csv` splits on one character only. This one stands in for a longer separator, as no decoded text holds it.
_STAND_IN = "\ud800"
_LINE_BREAK = re.compile(r"\r\n?|\n")
_ESCAPED_QUOTE = re.compile(r'(\\\\)|\\"')


class _BrokenQuotingError(InputError):
    """A quote is never closed, or text follows it."""


@dataclass(slots=True)
class _Splitter:
    path: Path
    layout: Layout
    separator: str
    is_padded: bool = False  # a space follows every separator
    has_escapes: bool = False  # \" is a quote, as PHP and MySQL write it
    width: int = 0
    warnings: dict[str, str] = field(default_factory=dict)

    def rows(self) -> Iterator[Rows]:
        """Every row's cells, a chunk at a time, with the lines on which the rows begin."""
        separator = self.separator
        files = self.layout.settings.files
        lines = read_lines(self.path, files.encoding)
        is_long = len(separator) > 1
        if is_long:
            lines = (line.replace(separator, _STAND_IN) for line in lines)
        if self.has_escapes:
            lines = (_ESCAPED_QUOTE.sub(lambda found: found[1] or '""', line) for line in lines)
        delimiter = _STAND_IN if is_long else separator
        reader = csv.reader(
            lines, delimiter=delimiter, skipinitialspace=self.is_padded, strict=True, **_quoting(files.quote)
        )
        try:
            while True:
                first = reader.line_num + 1
                rows: list[list[str]] = []
                rows.extend(islice(reader, CHUNK_ROWS))  # keeps the rows before an error, to find its line
                if not rows:
                    return
                if is_long:
                    rows = [[cell.replace(_STAND_IN, separator) for cell in cells] for cells in rows]
                starts: Sequence[int] = range(first, reader.line_num + 1)
                if len(starts) != len(rows):
                    starts = _starts(first, rows)[:-1]
                    self._note_swallowed_rows(starts, rows)
                yield starts, rows
        except csv.Error as error:
            raise _BrokenQuotingError(
                f"{self.path}, line {_starts(first, rows)[-1]}: the quoting is broken ({error}). "
                f"Close the quote, and write a quote inside a cell as {files.quote * 2}. "
                "If quotes are plain text in this file, --set files.quote=none. "
                f"If the separator is not {separator!r}, give it with --set files.separator=TEXT."
            ) from None

    def is_well_quoted(self) -> bool:
        with suppress(_BrokenQuotingError):
            for _ in self.rows():
                pass
            return True
        return False

    def _note_swallowed_rows(self, lines: Sequence[int], rows: list[list[str]]) -> None:
        """Warn if a stray quote seems to have opened a cell that spans several lines, each as wide as a row."""
        for line, cells in zip(lines, rows, strict=True):
            if "quote" in self.warnings or not self.width:
                return
            parts = _LINE_BREAK.split(self.separator.join(cells))
            whole = sum(part.count(self.separator) == self.width - 1 for part in parts)
            if whole > max(1, len(parts) / 2):
                self.warnings["quote"] = (
                    f"{self.path}, line {line}: a quoted cell runs to line {line + len(parts) - 1} and swallows lines "
                    f"that look like rows, so their {self.layout.row}s are lost. If quotes are plain text in this "
                    "file, --set files.quote=none."
                )


def csv_table(path: Path, layout: Layout) -> Table:
    """With no separator in the settings, it is the likeliest of those that give the layout's columns."""
    files = layout.settings.files
    given = files.separator
    if given and set(given) & {files.quote, "\r", "\n"}:
        raise InputError(f"files.separator cannot be {given!r}. Try --set 'files.separator=;'.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    separators = [given.replace("\\t", "\t")] if given else _likely_separators(path, layout)
    failures = list[InputError]()
    for separator in separators or [","]:
        try:
            return _table(_Splitter(path, layout, separator))
        except NoColumnError as error:
            advice = f"{layout.advice} If the separator is not {separator!r}, give it with --set files.separator=TEXT."
            if not separators:
                advice = "No separator was found: give it as in --set files.separator=::"
            failures.append(NoColumnError(f"{error} {advice.strip()}"))
        except _BrokenQuotingError as error:
            failures.append(error)
    raise failures[0]


def _table(splitter: _Splitter) -> Table:
    path = splitter.path
    files = splitter.layout.settings.files
    if files.quote == '"' and _has_backslash_quote(path, files.encoding):
        splitter.has_escapes = not splitter.is_well_quoted()
    table = sheet_table(path, splitter.rows, splitter.layout)
    # Spaces belong to an id, unless the header shows that one follows every separator.
    if len(table.names) > 1 and all(name.startswith(" ") for name in table.names[1:]):
        splitter.is_padded = True
        table = sheet_table(path, splitter.rows, splitter.layout)
    splitter.width = len(table.names)
    splitter.warnings = table.warnings
    return replace(table, separator=splitter.separator)


def _has_backslash_quote(path: Path, encoding: str) -> bool:
    """Programs that write one quote many cells, so a file whose first block has no quote is not read further."""
    blocks = read_blocks(path, encoding)
    first = next(blocks, "")
    return '"' in first and any('\\"' in block for block in chain([first], blocks))


def _likely_separators(path: Path, layout: Layout) -> list[str]:
    """Those that divide a row. The best leaves the fewest rows undivided, and then gives the most rows one width."""
    files = layout.settings.files
    head = list(islice(filter(str.strip, read_lines(path, files.encoding)), _HEAD_LINES))
    scores = {}
    for separator in _SEPARATORS:
        widths: list[int] = []
        with suppress(csv.Error):
            widths.extend(map(len, islice(csv.reader(head, delimiter=separator, **_quoting(files.quote)), HEAD_ROWS)))
        if max(widths, default=0) > 1:
            usual = max(widths, key=widths.count)
            scores[separator] = 1 - widths.count(1) / len(widths), widths.count(usual) / len(widths), usual
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return ranked[:1] + [separator for separator in ranked[1:] if scores[separator][0] >= 0.5]


def _quoting(quote: str) -> dict[str, Any]:
    return {"quoting": csv.QUOTE_NONE} if quote == "none" else {"quotechar": quote}


def _starts(first: int, rows: list[list[str]]) -> list[int]:
    """The line on which each row begins, and then the line after the last: quoted cells hold line breaks."""
    heights = (1 + len(_LINE_BREAK.findall(" ".join(cells))) for cells in rows)
    return list(accumulate(heights, initial=first))
