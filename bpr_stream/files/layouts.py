"""Says which columns a table of events, of items or of ids must have, and so which row is its header."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from bpr_stream.errors import InputError
from bpr_stream.events.fields import type_by_name
from bpr_stream.events.items import OWN_ID
from bpr_stream.files.columns import (
    REQUIRED,
    ROLES,
    Choice,
    choose,
    choose_id,
    choose_item_id,
    is_spelling,
    number,
    plain,
    unnamed_column,
)
from bpr_stream.settings import Settings

# A row's line and its cells.
Record = tuple[int, list[str]]

_DIGIT = re.compile("[0-9]")


class Layout(ABC):
    """What a reader of tables asks of the kind of table that it reads."""

    row: str  # what one row holds
    is_header_widest = True  # than every row above it. An item of the category "Book" would otherwise pass for one.
    advice = ""  # for a sheet in which no header is found

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def choose(self, names: Sequence[str], location: str) -> Choice:
        """The columns that it needs. Raises NoColumnError if one is missing."""

    @abstractmethod
    def has_header(self, head: list[Record], location: str) -> bool:
        """Whether a sheet that starts with these rows names its columns."""

    def doubt(self, first: Record, choice: Choice, location: str) -> str | None:
        """A warning for a first row that was taken as data, but may be a header."""
        return None


class EventLayout(Layout):
    """A user and an item in each row. `folders` are the columns in the names of the file's folders."""

    row = "event"
    is_header_widest = False
    advice = (
        "For a file with no header, give numbers, as in --set events.user=1 --set events.item=2, and the time's "
        "with --set events.timestamp=NUMBER."
    )

    def __init__(self, settings: Settings, folders: Iterable[str] = ()) -> None:
        super().__init__(settings)
        self._folders = list(folders)

    def choose(self, names: Sequence[str], location: str) -> Choice:
        return choose(names, self.settings, location, self._folders)

    def has_header(self, head: list[Record], location: str) -> bool:
        keys = {role: self.settings.value(f"events.{role}") for role in ROLES}
        given = [key for role in ROLES if self.settings.is_explicit(f"events.{role}") for key in keys[role]]
        numbers = {role: nth for role in ROLES if keys[role] and (nth := number(keys[role][0]))}
        if not (all(number(key) or key in self._folders for key in given) and numbers.keys() >= set(REQUIRED)):
            return True
        # Numbers fit any row, so the first that has both ids is a header only if it reads like one.
        for _, cells in head:
            at = {role: cells[nth - 1] for role, nth in numbers.items() if nth <= len(cells)}
            if all(at.get(role) for role in REQUIRED):
                spelled = {role for role, cell in at.items() if is_spelling(role, cell)}
                return "timestamp" in spelled or spelled >= set(REQUIRED)
        return False

    def doubt(self, first: Record, choice: Choice, location: str) -> str | None:
        # Ids and times often begin with a digit. Names do not, except for the 0, 1, 2 that pandas writes.
        line, cells = first
        taken = {role: cells[at[0]] for role, at in choice.items() if at[0] < len(cells)}
        is_counting = cells == [str(position) for position in range(len(cells))]
        if not is_counting and any(cell[:1].isdigit() for cell in taken.values()):
            return None
        names = " ".join(f"--set {shlex.quote(f'events.{role}={cell[:60]}')}" for role, cell in taken.items())
        way = "remove it" if is_counting or not names.isprintable() else f"give the columns by name: {names}"
        return (
            f"{location}, line {line} was taken as data, as the columns are given by number. If it is a header, {way}."
        )


class ItemLayout(Layout):
    """An item's id in each row."""

    row = "item"

    def choose(self, names: Sequence[str], location: str) -> Choice:
        if OWN_ID not in names and any("[" in text for text in self.settings.catalogue.item):
            return {"item": []}  # a path such as variants[0].sku is no column
        return {"item": choose_item_id(names, self.settings, location)}

    def has_header(self, head: list[Record], location: str) -> bool:
        catalogue = self.settings.catalogue
        paths = [key for field in catalogue.kept_fields.values() for key in field.path or [""]]
        numbers = [nth for nth in map(number, [*catalogue.item, *paths]) if nth]
        if len(numbers) < len(catalogue.item) + len(paths):
            return True
        rows = [record for record in head if len(record[1]) >= numbers[0] and any(record[1][1:])] or head
        (line, first), *others = rows
        id_cell = "".join(first[numbers[0] - 1 : numbers[0]])
        if not id_cell or plain(id_cell) == "id" or is_spelling("item", id_cell):
            return True
        if paths or _DIGIT.search(id_cell):
            return False
        if any(map(type_by_name, first)) or _names_numbers(first, [cells for _, cells in others]):
            return True
        raise InputError(
            f"{location}, line {line} may be a header or an item. If it is a header, --set "
            f"{shlex.quote(f'catalogue.item={id_cell[:60]}')}. If not, give the fields by number, as in "
            "--set catalogue.fields.title.path=2."
        )

    def doubt(self, first: Record, choice: Choice, location: str) -> str | None:
        line, cells = first
        if any(map(_DIGIT.search, cells)):
            return None
        return f"{location}, line {line} was taken as an item, as the columns are given by number."


class IdLayout(Layout):
    """A list of users or of items: one column, or several with a header."""

    row = "id"

    def __init__(self, settings: Settings, role: str) -> None:
        super().__init__(settings)
        self._role = role

    def choose(self, names: Sequence[str], location: str) -> Choice:
        is_unnamed = list(names) == [unnamed_column(1)]
        return {"id": [0] if is_unnamed else choose_id(self._role, names, self.settings, location)}

    def has_header(self, head: list[Record], location: str) -> bool:
        return any(any(cells[1:]) for _, cells in head)


def _names_numbers(first: list[str], others: list[list[str]]) -> bool:
    """Whether some cell of the first row has no digit, though every cell below it has one."""
    for position, cell in enumerate(first):
        below = [cells[position] for cells in others if position < len(cells) and cells[position]]
        if cell and below and not _DIGIT.search(cell) and all(map(_DIGIT.search, below)):
            return True
    return False
