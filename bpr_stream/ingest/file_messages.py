"""A file with a topic's messages, one a line, in; a row for each of their events out, by the trainer's rules."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from bpr_stream.ingest.cells import Failures, each
from bpr_stream.ingest.decoding import decode
from bpr_stream.ingest.file_bytes import read_lines
from bpr_stream.ingest.file_rows import Chunk, Reject
from bpr_stream.ingest.formats import ROLES, Format
from bpr_stream.settings import Settings

_CHUNK_LINES = 100
_NO_TIME = -(2**63)  # numpy's NaT


def needs_paths(settings: Settings) -> bool:
    """Whether the settings say more of a JSON line than the names of columns can."""
    paths = [path for role in ROLES for path in settings.value(f"events.{role}")]
    return bool(settings.events.preset) or any("[" in path for path in paths)


class MessageSource:
    """`ignored` counts the lines that gave no row and were not rejected, in the last pass."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self._format, self.ignored = path, Format(settings), 0
        self.names = [" or ".join(settings.value(f"events.{role}")) for role in ROLES]
        self.choice = {role: [position] for position, role in enumerate(ROLES) if self.names[position]}
        if not any(any(times) for _, (times,) in self.chunks([ROLES.index("timestamp")], lambda *_: None)):
            self.choice.pop("timestamp", None)

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        self.ignored = 0
        numbered = ((line, text.strip()) for line, text in enumerate(read_lines(self.path), 1) if text.strip())
        while some := list(islice(numbered, _CHUNK_LINES)):
            failures: Failures = {}
            messages = each([None if text == "null" else text.encode() for _, text in some], decode, failures)
            raw, owners = self._format.events(messages, np.full(len(some), _NO_TIME), failures)
            for place in sorted(failures):
                reject(some[place][0], failures[place].reason, str(failures[place]))
            self.ignored += len(some) - len(failures) - len(np.unique(owners))
            if len(raw):
                times = [
                    None if time == "NaT" else time
                    for time in raw.times_us.astype("datetime64[us]").astype(str).tolist()
                ]
                columns = raw.users, raw.items, raw.types, times
                yield [some[place][0] for place in owners.tolist()], [columns[position] for position in positions]
