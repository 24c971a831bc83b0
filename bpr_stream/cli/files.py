"""Opens event files for a command, and tells the user how they were read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bpr_stream.cli.terminal import status_line

if TYPE_CHECKING:
    from bpr_stream.files.event_files import EventFiles
    from bpr_stream.settings import Settings


FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)


@contextmanager
def open_files(paths: Sequence[Path], settings: Settings) -> Iterator[EventFiles]:
    with status_line(f"Opening {paths[0]}") as progress:
        from bpr_stream.files.event_files import EventFiles

        files = EventFiles(paths, settings, progress)
    with files:
        alike: dict[str, list[Path]] = {}
        for path, columns in files.columns.items():
            alike.setdefault(", ".join(f"{role} from {column!r}" for role, column in columns.items()), []).append(path)
        for taken, (path, *others) in alike.items():
            where = f"{path} and {len(others):,} more" if others else path
            click.echo(f"{where}: {taken}" + ("" if files.has_times else "; no time, so rows count in order"), err=True)
        for note in reading_notes(files):
            click.echo(f"Warning: {note}", err=True)
        yield files


def reading_notes(files: EventFiles) -> Iterator[str]:
    for reason, rejections in files.rejections.items():
        lines = [f"Rejected rows, {reason}: {rejections.count:,}.", *map(str, rejections.examples), rejections.advice]
        yield "\n  ".join(filter(None, lines))
    yield from files.warnings
