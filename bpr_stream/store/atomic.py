"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bpr_stream.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file beside `path`, which takes its place and its permissions if the block ends without error."""
    target = Path(os.path.realpath(path))  # a link stays, and leads to the new file
    draft = target.parent / f".bpr-stream-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder, a pipe or a device. Name a file.")
        draft.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
