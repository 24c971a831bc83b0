"""Opens files of events or items for a command, and tells the user how they were read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bpr_stream.commands.options import FILE
from bpr_stream.commands.terminal import status_line
from bpr_stream.text.counts import counted
from bpr_stream.text.safe import printable

if TYPE_CHECKING:
    from bpr_stream.files.catalogue_file import CatalogueFile
    from bpr_stream.files.event_files import EventFiles
    from bpr_stream.settings import Settings


FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)
with_catalogue = click.option("--catalogue", type=FILE, metavar="FILE", help="A file of items and their fields.")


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
        if settings.events.ignore_periods:
            click.echo(f"Ignored events, ignored_period: {files.in_periods:,}.", err=True)
        if files.duplicates:
            click.echo(f"Ignored events, duplicate: {files.duplicates:,}.", err=True)
        for note in reading_notes(files):
            click.echo(f"Warning: {note}", err=True)
        yield files


def read_catalogue(path: Path, settings: Settings, is_partial: bool = False) -> CatalogueFile:
    with status_line(f"Opening {path}") as progress:
        from bpr_stream.files.catalogue_file import CatalogueFile

        items = CatalogueFile(path, settings, progress, is_partial=is_partial)
    rows = f" from {items.rows:,} rows" if items.rows > items.count else ""
    fields = ", ".join(f"{name} ({kind})" for name, kind in items.types.items() if name != "item") or "no fields"
    count = counted(items.count, "item")
    click.echo(printable(f"{path}: {count}{rows}, id from {items.id_column!r}; {fields}"), err=True)
    for note in reading_notes(items):
        click.echo(f"Warning: {note}", err=True)
    return items


def reading_notes(files: EventFiles | CatalogueFile) -> Iterator[str]:
    for reason, rejections in files.rejections.items():
        what = "cells" if reason == "bad_field" else "rows"
        lines = [f"Rejected {what}, {reason}: {rejections.count:,}.", *map(str, rejections.examples), rejections.advice]
        yield "\n  ".join(filter(None, lines))
    yield from files.warnings
