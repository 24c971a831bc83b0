"""A file with a topic's messages, one a line, in; a row for each of their events out, by the trainer's rules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bpr_stream.errors import SettingsError
from bpr_stream.ingest.cells import Failures, each
from bpr_stream.ingest.decoding import decode
from bpr_stream.ingest.file_bytes import read_lines
from bpr_stream.ingest.file_folders import folder_columns
from bpr_stream.ingest.file_rows import Chunk, Progress, Reject
from bpr_stream.ingest.formats import ROLES, Format
from bpr_stream.presets import PRESETS
from bpr_stream.settings import Settings

_CHUNK_LINES = 100
_SAMPLE_CHUNKS = 10
_NO_TIME = -(2**63)  # numpy's NaT


def needs_paths(settings: Settings) -> bool:
    """Whether the settings say more of a JSON line than the names of columns can."""
    paths = [path for role in ROLES for path in settings.value(f"events.{role}")]
    return bool(settings.events.preset) or any("[" in path for path in paths)


def preset_advice(path: Path, settings: Settings) -> str:
    """Name the preset that finds the most events in the file's first lines, if another than the present one does."""
    found = Counter[str]()
    for name in filter(None, PRESETS):
        if name != settings.events.preset:
            with suppress(SettingsError):  # the user's own paths may not go with this preset's
                reader = Format(settings.replace({"events.preset": name}))
                for lines, messages, _ in islice(_messages(path), _SAMPLE_CHUNKS):
                    found[name] += len(reader.events(messages, np.full(len(lines), _NO_TIME), {})[0])
    best = max(+found, key=found.__getitem__, default=None)
    return f"The lines fit the {best} preset: --set events.preset={best}." if best else ""


class MessageSource:
    """`ignored` counts the lines that gave no row and were not rejected, in the last pass."""

    def __init__(self, path: Path, settings: Settings, progress: Progress) -> None:
        self.path, self._format, self.ignored = path, Format(settings), 0
        self.names = [" or ".join(settings.value(f"events.{role}")) for role in ROLES]
        self.choice = {role: [position] for position, role in enumerate(ROLES) if self.names[position]}
        for lines, (times,) in self.chunks([ROLES.index("timestamp")], lambda *_: None):
            if any(times):
                return
            progress(f"Looking for times in {path}: {lines[-1]:,} lines")
        self.choice.pop("timestamp", None)

    def types(self) -> Counter[str | None]:
        """The types in the file's first lines, whether they count or not."""
        sample = islice(_messages(self.path), _SAMPLE_CHUNKS)
        return Counter(name for _, messages, _ in sample for name in self._format.types(messages))

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        self.ignored = 0
        for lines, messages, failures in _messages(self.path):
            raw, owners = self._format.events(messages, np.full(len(lines), _NO_TIME), failures)
            for place in sorted(failures):
                reject(lines[place], failures[place].reason, str(failures[place]))
            self.ignored += len(lines) - len(failures) - len(np.unique(owners))
            if len(raw):
                times = [
                    None if time == "NaT" else time
                    for time in raw.times_us.astype("datetime64[us]").astype(str).tolist()
                ]
                columns = raw.users, raw.items, raw.types, times
                yield [lines[place] for place in owners.tolist()], [columns[position] for position in positions]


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
