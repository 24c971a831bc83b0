"""Makes the rows of one page, so that no item is on it twice."""

from collections.abc import Sequence

from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Answer, Query
from bpr_stream.lists.viewer import Viewer


def answer_page(rows: Sequence[Query], lists: Lists | AllShards) -> list[Answer]:
    """Each row is ranked without the items of the rows before it, so that others fill their places.

    Each has one owner, and all are for one user. Rows of the same list share one read of that user's history.
    """
    viewers: dict[str, Viewer] = {}  # by list
    shown: list[str] = []
    answers = []
    for row in rows:
        query = row._replace(exclude=[*row.exclude, *shown]) if shown else row
        if row.user is not None:
            if row.list_name not in viewers:
                viewers[row.list_name] = lists.viewer(row.user, row.list_name)
            query = viewers[row.list_name].narrowed(query)
        (answer,) = lists.answer(query)
        shown += answer.items
        answers.append(answer)
    return answers
