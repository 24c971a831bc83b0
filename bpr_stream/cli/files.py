"""Opening event files for a command, and telling the user what was made of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from bpr_stream.ingest.files import EventFiles
    from bpr_stream.settings import Settings


@contextmanager
def open_files(paths: Sequence[Path], settings: Settings) -> Iterator[EventFiles]:
    from bpr_stream.ingest.files import EventFiles

    with EventFiles(paths, settings) as files:
        for path, columns in files.columns.items():
            taken = ", ".join(f"{role} from {column!r}" for role, column in columns.items())
            click.echo(f"{path}: {taken}" + ("" if files.has_times else "; no time, so rows count in order"), err=True)
        for note in reading_notes(files):
            click.echo(f"Warning: {note}", err=True)
        yield files


def reading_notes(files: EventFiles) -> Iterator[str]:
    for reason, rejections in files.rejections.items():
        yield f"Rejected rows, {reason}: {rejections.count:,}." + "".join(f"\n  {each}" for each in rejections.examples)
    if files.all_in_1970:
        yield (
            "Every time falls in 1970, because a bare number is Unix time. The order still counts. If they are dates "
            "such as 20260314, --set 'files.time_format=%Y%m%d'. If they are a spreadsheet's day numbers, export them "
            "as dates. If they are no times, name the right column with --set events.timestamp=COLUMN."
        )
