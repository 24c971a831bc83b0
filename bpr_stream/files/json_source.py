"""Reads files of JSON lines. They are decoded as Kafka's messages are, so that a value means the same in both."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bpr_stream.config.presets import PRESETS
from bpr_stream.errors import InputError, SettingsError
from bpr_stream.events.decoding import decode, json_hint
from bpr_stream.events.extract import ROLES, EventExtractor, Join
from bpr_stream.events.values import Failures, each
from bpr_stream.files.columns import Choice, choose
from bpr_stream.files.folders import folder_columns
from bpr_stream.files.rows import CHUNK_ROWS, Chunk, Progress, Reject, chunked
from bpr_stream.files.text import read_lines
from bpr_stream.records import Longs, RawEvents
from bpr_stream.settings import Settings

_MAX_FIELDS = 10_000  # objects that are keyed by ids would add names without end
_MAX_DEPTH = 16
_DECODER = msgspec.json.Decoder()
_CHUNK_LINES = 100
_SAMPLE_CHUNKS = 10
_NO_TIME = -(2**63)  # numpy's NaT

Keys = tuple[str, ...]
NoteTypes = Callable[[Iterable[str | None]], object]


class JsonSource:
    """One event a line, with its fields as columns. A nested field is named `a.b`."""

    _ROW = "event"

    def __init__(self, path: Path, settings: Settings, progress: Progress) -> None:
        self.path = path
        self._fields = self._find_fields(progress)
        self.names = [".".join(keys) for keys in self._fields]
        self.choice = self._choose(settings)

    def _choose(self, settings: Settings) -> Choice:
        try:
            return choose(self.names, settings, str(self.path), folder_columns(self.path))
        except InputError as error:
            advice = preset_advice(self.path, settings)
            if advice:
                raise InputError(f"{self.path}: the events are not in plain fields. {advice}") from None
            raise InputError(f"{error} A path such as items[*].item_id reaches into an array.") from None

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        fields = [self._fields[position] for position in positions]
        return chunked(
            (line, [event.get(keys[0]) if len(keys) == 1 else _follow(event, keys) for keys in fields])
            for line, event in self._objects(reject)
        )

    def _objects(self, reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in enumerate(read_lines(self.path), 1):
            try:
                event = _DECODER.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                if text.strip():
                    reject(line, "not_json", f"The line is not JSON: {error}{json_hint(text.encode()) or '.'}")
                continue
            if isinstance(event, dict):
                yield line, event
            else:
                reject(line, "not_an_object", "The line is JSON, but not an object.")

    def _find_fields(self, progress: Progress) -> list[Keys]:
        """Look at every line, since an optional field may first appear on the last."""
        fields: dict[Keys, None] = {}
        plain: set[str] = set()

        def visit(value: dict[str, Any], parents: Keys) -> None:
            for key, child in value.items():
                if isinstance(child, dict) and len(parents) < _MAX_DEPTH:
                    visit(child, (*parents, key))
                elif len(fields) < _MAX_FIELDS or (not parents and len(plain) < _MAX_FIELDS):
                    fields[*parents, key] = None
                    if not parents and child is not None:
                        plain.add(key)

        for line, event in self._objects(lambda *_: None):
            if not line % CHUNK_ROWS:
                progress(f"Finding the fields of {self.path}: {line:,} lines")
            if not plain.issuperset(event):
                visit(event, ())
        if not fields:
            hint = json_hint(next(filter(str.strip, read_lines(self.path)), "").encode()) or "."
            raise InputError(
                f"{self.path}: no line is a JSON object with fields{hint} Write one {self._ROW} a line: "
                "`jq -c '.[]'` does so for an array, and `jq -c .` for indented objects."
            )
        # A null in place of an object does not make its name a column.
        parents = {keys[:depth] for keys in fields for depth in range(1, len(keys))}
        return [keys for keys in fields if keys not in parents or (len(keys) == 1 and keys[0] in plain)]


class MessageSource:
    """One Kafka message a line, read by the trainer's rules, with a row for each of its events and identity merges.

    `ignored` counts the lines of the last pass that gave no event and were not rejected. `note_types` is given every
    type, as those that do not count have no row.
    """

    def __init__(self, path: Path, settings: Settings, progress: Progress, note_types: NoteTypes) -> None:
        self.path = path
        self.ignored = 0
        self._extractor = EventExtractor(_without_revenue(settings))
        self._note_types = note_types
        names = {role: " or ".join(settings.value(f"events.{role}")) for role in ROLES}
        names["market"] = settings.lists.market_path or ""
        names["id"] = " or ".join(settings.events.id)
        names["merge"] = "the preset's logins" if settings.events.merge_identities else ""
        self.names = list(names.values())
        self.choice = {role: [at] for at, role in enumerate(names) if names[role]}
        for lines, (times,) in self.chunks([ROLES.index("timestamp")], lambda *_: None):
            if any(times):
                return
            progress(f"Looking for times in {path}: {lines[-1]:,} lines")
        self.choice.pop("timestamp", None)

    def types(self) -> Counter[str | None]:
        """The types in the file's first lines, whether they count or not."""
        sample = islice(_messages(self.path), _SAMPLE_CHUNKS)
        return Counter(name for _, messages, _ in sample for name in self._extractor.types(messages))

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        self.ignored = 0
        for lines, messages, failures in _messages(self.path):
            no_times = np.full(len(lines), _NO_TIME)
            seen_types: set[str | None] = set()
            joins = self._extractor.joins(messages, no_times, failures)
            raw, owners = self._extractor.events(messages, no_times, failures, seen_types)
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
    """After the position of its message, it has the columns of `MessageSource.names`."""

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
                for lines, messages, _ in islice(_messages(path), _SAMPLE_CHUNKS):
                    found[name] += len(reader.events(messages, np.full(len(lines), _NO_TIME), {})[0])
    best = max(+found, key=found.__getitem__, default=None)
    return f"The lines fit the {best} preset: --set events.preset={best}." if best else ""


def _without_revenue(settings: Settings) -> Settings:
    """No experiment counts a file's events, so a refund with no weight gives nothing here."""
    return settings.replace({"events.value": ()})


def _follow(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _messages(path: Path) -> Iterator[tuple[list[int], list[Any], Failures]]:
    """Chunks of line numbers, the messages on those lines, and what could not be decoded."""
    folders = folder_columns(path)
    numbered = ((line, text.strip()) for line, text in enumerate(read_lines(path), 1) if text.strip())
    while some := list(islice(numbered, _CHUNK_LINES)):
        failures: Failures = {}
        messages = each([None if text == "null" else text.encode() for _, text in some], decode, failures)
        if folders:
            messages = [message and folders | message for message in messages]
        yield [line for line, _ in some], messages, failures
