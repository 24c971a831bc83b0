"""Writes an id as a CSV cell that a spreadsheet keeps as text, and reads such a cell."""

import re

_MONTH_OR_DAY = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t(?:ember)?)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?|(?:mon|fri|sun)(?:day)?|tue(?:sday)?|wed(?:nesday)?|thu(?:rsday)?|sat(?:urday)?"
)
_CHANGED_BY_SPREADSHEETS = re.compile(
    rf"""
    [-=+@'\#\s\x00-\x1f\uff0b\uff0d\uff1d\uff20].*  # a formula, also in full width; an error value; our own mark
    | true | false
    | (?! (?:0|[1-9][0-9]{{0,10}}) \Z )  # a whole number of up to 11 digits is shown and saved as it was
      (?=\D*\d)  # else a number, a date or a time: digits, punctuation, and the few letters that those may have
      (?: [\W\d] | {_MONTH_OR_DAY} | [ap]m | (?<=\s)[ap] | (?<=[\d.,\s])[et](?=[-+\s]*\d) | (?<=:\d\d)z )++
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')  # some spreadsheets also split at a semicolon or a tab


def csv_cell(id_: str) -> str:
    """An id that a spreadsheet would change or run gets an apostrophe in front, and so stays text."""
    text = f"'{id_}" if _CHANGED_BY_SPREADSHEETS.fullmatch(id_) else id_
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def without_mark(cell: str) -> str:
    """The cell without the apostrophe that `csv_cell`, Shopify and WooCommerce put before a number or a formula."""
    rest = cell[1:]
    is_marked = cell.startswith("'") and (rest.isdigit() or _CHANGED_BY_SPREADSHEETS.fullmatch(rest))
    return rest if is_marked else cell
