"""Makes the rows of one page, so that no item is on it twice."""

from collections.abc import Callable, Sequence

from bpr_stream.lists.query import Answer, Query


def answer_page(rows: Sequence[Query], answer: Callable[[Query], list[Answer]]) -> list[Answer]:
    """Each row has one owner. It is ranked without the items of the rows before it, so that others fill their places.

    `answer` is that of `Lists` or of `AllShards`.
    """
    shown: list[str] = []
    answers = []
    for row in rows:
        (made,) = answer(row._replace(exclude=[*row.exclude, *shown]))
        shown += made.items
        answers.append(made)
    return answers
