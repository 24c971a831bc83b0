"""Holds the temporary folder and the DuckDB connection in which files are read and sorted."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

MEMORY_LIMIT = "512MB"


class Workspace(ExitStack):
    """Use it in a `with`. The folder and the connection are each made when they are first needed."""

    _names = 0

    @cached_property
    def folder(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="bpr-stream-")))

    @cached_property
    def db(self) -> duckdb.DuckDBPyConnection:
        return self.enter_context(connect(self.folder))

    def new_path(self) -> Path:
        self._names += 1
        return self.folder / str(self._names)


def connect(folder: Path) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(folder / "spill"),
            "threads": 2,  # each thread needs its own share of the memory limit
        }
    )
    db.execute("SET enable_progress_bar = false")
    return db
