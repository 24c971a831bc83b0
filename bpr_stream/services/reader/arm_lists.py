"""Writes the list of one arm of the running experiment to the usual keys of the users who have that arm."""

from bpr_stream.compiled.top import Top
from bpr_stream.lists.query import Source
from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.records import Flags, Rows
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.user_lists import UserLists


class ArmLists(UserLists):
    """One list's keys of one arm's users. They are a set of their own, as the arm may have other rules to keep."""

    def __init__(self, context: ListContext, policy: RefreshPolicy, name: str, position: int, source: Source) -> None:
        super().__init__(context, policy, source.rules)
        self.name = name
        self._position = position
        self._source = source

    def _is_ours(self, users: Rows) -> Flags:
        is_ours: Flags = self._context.lists.arms.positions(users) == self._position
        return is_ours

    def _values(self, top: Top) -> list[str]:
        return self._context.encode(top, self._source)

    def _note_lengths(self, top: Top) -> None:
        if not self._source.is_holdout:  # its lists are meant to be empty
            super()._note_lengths(top)
