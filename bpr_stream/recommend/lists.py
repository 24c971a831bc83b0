"""Lists of rows in, lists of ids out."""

from collections.abc import Iterator, Sequence

from bpr_stream.compiled.top import Top
from bpr_stream.records import NO_ROW


def named_lists(
    top: Top, item_ids: Sequence[str], decimals: int | None = None
) -> Iterator[tuple[list[str], list[float]]]:
    """Each list's item ids and scores, without its unused places."""
    scores = top.scores if decimals is None else top.scores.astype(float).round(decimals)
    lengths = (top.items != NO_ROW).sum(axis=1).tolist()
    for rows, values, length in zip(top.items.tolist(), scores.tolist(), lengths, strict=True):
        yield [item_ids[row] for row in rows[:length]], values[:length]
