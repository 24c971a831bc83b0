"""Defines what the body of each query may hold, and checks it."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from bpr_stream.events.values import to_id
from bpr_stream.lists.queries import MAX_QUERY_IDS, to_query
from bpr_stream.lists.query import Query

MAX_BODY_BYTES = 2**20
BODY_SECONDS = 10

_Count = Annotated[int, Meta(ge=0, le=MAX_QUERY_IDS)]
_Ids = Annotated[list[str | int], Meta(max_length=MAX_QUERY_IDS)]
_Name = Annotated[str | None, Meta(description="A list under lists.named, whose rules apply. By default, [lists].")]
_Where = Annotated[dict[str, Any] | None, Meta(description="Further conditions by field, as in lists.where.")]


class Recommend(Struct, forbid_unknown_fields=True):
    """A list for one user or visit."""

    user: Annotated[str | int | None, Meta(description="If unknown or absent, they get the trending list.")] = None
    n: Annotated[_Count | None, Meta(description="By default, the list's size or all of `among`.")] = None
    list: _Name = None
    where: _Where = None
    items: Annotated[
        _Ids | None, Meta(description="A visit, oldest first, after the user's history. Unknown ids are passed over.")
    ] = None
    among: Annotated[
        _Ids | None, Meta(description="Sort exactly these items, whatever the user has had. Unknown ids come last.")
    ] = None
    exclude: Annotated[_Ids | None, Meta(description="Leave these items out, as for the next page.")] = None

    @property
    def is_plain(self) -> bool:
        """Whether it asks only for what a key could hold."""
        return not (self.where or self.items or self.exclude) and self.among is None

    def query(self, now: float) -> Query:
        user_id = None if self.user is None else to_id(self.user, "user")
        return to_query([user_id], "user", self.list, now, self.n, self.where, self.items, self.among, self.exclude)


class Together(Struct, forbid_unknown_fields=True):
    """What is bought with a cart."""

    items: Annotated[_Ids, Meta(description="The cart. Unknown ids are passed over.")]
    n: Annotated[_Count | None, Meta(description="By default, the list's size.")] = None
    list: _Name = None
    where: _Where = None

    def query(self, now: float) -> Query:
        return to_query([None], "together", self.list, now, self.n, self.where, self.items)


class Refusal(Struct):
    """Why a request was not answered."""

    detail: str


ROUTES: dict[str, type[Recommend | Together]] = {"/v1/recommend": Recommend, "/v1/together": Together}
