"""Reads a JSON file of Kafka messages by the trainer's rules, as a table of their events."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.config.presets import PRESETS
from bpr_stream.errors import SettingsError
from bpr_stream.events.decoding import decode
from bpr_stream.events.extract import ROLES, EventExtractor, Join
from bpr_stream.events.values import Failures, each
from bpr_stream.files.folders import folder_columns
from bpr_stream.files.json_rows import json_texts
from bpr_stream.files.table import Chunk, Progress, Reject, Table, ignore
from bpr_stream.records import Longs, RawEvents
from bpr_stream.settings import Settings

_CHUNK_LINES = 100
_SAMPLE_CHUNKS = 10
_NO_TIME = -(2**63)  # numpy's NaT

NoteTypes = Callable[[Iterable[str | None]], object]


class MessageFile:
    """A file of messages. Its `table` has a row for each of their events and identity merges.

    `ignored` counts the lines of the last pass that gave no event and were not rejected. `note_types` is given every
    type, as those that do not count have no row.
    """

    def __init__(self, path: Path, settings: Settings, progress: Progress, note_types: NoteTypes) -> None:
        self._path = path
        self._encoding = settings.files.encoding
        self.ignored = 0
        self._extractor = EventExtractor(_without_revenue(settings))
        self._note_types = note_types
        names = {role: " or ".join(settings.value(f"events.{role}")) for role in ROLES}
        names["market"] = settings.lists.market_path or ""
        names["id"] = " or ".join(settings.events.id)
        names["merge"] = "the preset's logins" if settings.events.merge_identities else ""
        choice = {role: [at] for at, role in enumerate(names) if names[role]}
        self.table = Table(path, list(names.values()), choice, self._chunks)
        for lines, (times,) in self._chunks([ROLES.index("timestamp")], ignore):
            if any(times):
                return
            progress(f"Looking for times in {path}: {lines[-1]:,} lines")
        choice.pop("timestamp", None)

    def types(self) -> Counter[str | None]:
        """The types in the file's first lines, whether they count or not."""
        sample = islice(_messages(self._path, self._encoding, self._extractor), _SAMPLE_CHUNKS)
        return Counter(name for _, messages, _ in sample for name in self._extractor.types(messages))

    def _chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        self.ignored = 0
        for lines, messages, failures in _messages(self._path, self._encoding, self._extractor):
            no_times = np.full(len(lines), _NO_TIME)
            seen_types: set[str | None] = set()
            joins = self._extractor.joins(messages, no_times, failures)
            raw, owners, _, _ = self._extractor.events(messages, no_times, failures, seen_types)
            self._note_types(seen_types)
            for index in sorted(failures):
                reject(lines[index], failures[index].reason, str(failures[index]))
            joins = [join for join in joins if join.position not in failures]
            rows = _rows(raw, owners, joins)
            self.ignored += len(lines) - len(failures) - len({row.position for row in rows if not row.is_merge})
            if rows:
                owned, *columns = zip(*rows, strict=True)
                yield [lines[index] for index in owned], [columns[position] for position in positions]


class _Row(NamedTuple):
    """After the position of its message, it has the columns of `MessageFile.table`."""

    position: int
    user: str
    item: str
    type: str | None
    time: str | None
    market: str | None = None
    id: str | None = None
    is_merge: bool = False


def _rows(raw: RawEvents, owners: Longs, joins: list[Join]) -> list[_Row]:
    """In the order of their messages. A refund with no item has none."""
    nothing = [None] * len(raw)
    columns = raw.users, raw.items, raw.types, _time_texts(raw.times_us), raw.markets or nothing, raw.ids or nothing
    rows = [row for row in map(_Row, owners.tolist(), *columns) if row.item]
    if not joins:
        return rows
    times = _time_texts(np.array([join.time_us for join in joins], np.int64))
    merges = [
        _Row(join.position, join.user, join.former, None, time, is_merge=True)
        for join, time in zip(joins, times, strict=True)
    ]
    return sorted([*merges, *rows], key=attrgetter("position"))


def _time_texts(times_us: Longs) -> list[str | None]:
    return [None if time == "NaT" else time for time in times_us.astype("datetime64[us]").astype(str).tolist()]


def needs_paths(settings: Settings) -> bool:
    """Whether the settings use a preset or an array path, which plain column names cannot express."""
    paths = [path for role in ROLES for path in settings.value(f"events.{role}")]
    return bool(settings.events.preset) or any("[" in path for path in (*paths, settings.lists.market_path or ""))


def preset_advice(path: Path, settings: Settings) -> str:
    """Name the preset that finds the most events in the file's first lines, if another than the present one does."""
    found = Counter[str]()
    for name in filter(None, PRESETS):
        if name != settings.events.preset:
            with suppress(SettingsError):  # the user's own paths may not go with this preset's
                reader = EventExtractor(_without_revenue(settings).replace({"events.preset": name}))
                for lines, messages, _ in islice(_messages(path, settings.files.encoding, reader), _SAMPLE_CHUNKS):
                    found[name] += len(reader.events(messages, np.full(len(lines), _NO_TIME), {}).raw)
    best = max(+found, key=found.__getitem__, default=None)
    return f"The lines fit the {best} preset: --set events.preset={best}." if best else ""


def _without_revenue(settings: Settings) -> Settings:
    """No experiment or report counts a file's events, so a refund or a view with no weight gives nothing here."""
    return settings.replace({"events.value": (), "events.list": ()})


def _messages(path: Path, encoding: str, reader: EventExtractor) -> Iterator[tuple[list[int], list[Any], Failures]]:
    """Chunks of line numbers, the messages on those lines, and what could not be decoded."""
    folders = folder_columns(path)

    def have_events(values: list[Any]) -> bool:
        messages = [folders | value for value in values if isinstance(value, dict)]
        return bool(messages and len(reader.events(messages, np.full(len(messages), _NO_TIME), {}).raw))

    texts = json_texts(path, encoding, "event", have_events)
    numbered = ((line, text.strip()) for line, text in texts() if text.strip())
    while some := list(islice(numbered, _CHUNK_LINES)):
        failures: Failures = {}
        messages = each([None if text == "null" else text.encode() for _, text in some], decode, failures)
        if folders:
            messages = [message and folders | message for message in messages]
        yield [line for line, _ in some], messages, failures
