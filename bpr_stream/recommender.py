"""The public Python interface: the engine, with the wall clock and with DataFrames."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import narwhals

from bpr_stream.engine import Engine


class Recommender(Engine):
    """A model that learns from a stream. One thread at a time may use it.

    `settings` are nested as in the TOML file; the environment is not read.
    """

    def update_items(self, items: Iterable[Mapping[str, Any]] | Any) -> None:
        """Put these items into the catalogue, in place of the fields that they had. If any is bad, nothing changes.

        They are dicts, or the rows of a pandas, Polars or Arrow table.
        """
        frame = narwhals.from_native(items, eager_only=True, pass_through=True)
        super().update_items(_rows_of(frame) if isinstance(frame, narwhals.DataFrame) else items)

    def _now(self) -> float:
        return time.time()


def _rows_of(frame: narwhals.DataFrame[Any]) -> Iterator[dict[str, Any]]:
    """Without the missing values, for which each library has markers of its own."""
    nulls = frame.select(narwhals.all().is_null()).iter_rows()
    for row, is_null in zip(frame.iter_rows(), nulls, strict=True):
        yield {name: value for name, value, skip in zip(frame.columns, row, is_null, strict=True) if not skip}
