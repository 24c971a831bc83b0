"""Defines what the body of each query may hold, and what its answer holds."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import asdict, astuple

from bpr_stream.lists.item_fields import FieldsById
from bpr_stream.lists.query import Kind, Query
from bpr_stream.lists.query_fields import MAX_FIELDS, MAX_PAGE_ROWS, MAX_QUERY_IDS, to_page, to_query
from bpr_stream.store.lists import PublishedList

MAX_BODY_BYTES = 2**20
BODY_SECONDS = 10

_Id = str | int
_Count = Annotated[int, Meta(ge=0, le=MAX_QUERY_IDS)]
_Size = Annotated[_Count | None, Meta(description="By default, the list's size.")]
_Ids = Annotated[list[_Id], Meta(max_length=MAX_QUERY_IDS)]
_Name = Annotated[str | None, Meta(description="A list under lists.named, whose rules apply. By default, [lists].")]
_Where = Annotated[dict[str, Any] | None, Meta(description="Further conditions by field, as in lists.where.")]
_Exclude = Annotated[_Ids | None, Meta(description="Leave these items out. Others take their places.")]
_Viewer = Annotated[_Id | None, Meta(description="Leave out what this user has had, and what their market lacks.")]
_Fields = Annotated[
    Annotated[list[str], Meta(max_length=MAX_FIELDS)] | None,
    Meta(description="Add these fields of the catalogue to the answer, for each of its items."),
]
_FieldsById = Annotated[FieldsById | None, Meta(description="By item: those of the asked fields that it has.")]


class ListAnswer(PublishedList):
    """The list, best first."""

    fields: _FieldsById = None


class PageAnswer(Struct, omit_defaults=True):
    """The rows, in the order in which they were asked for."""

    rows: Sequence[PublishedList]
    fields: _FieldsById = None


class Body(Struct, forbid_unknown_fields=True, kw_only=True):
    """What a route is asked. Apart from `fields`, a body's fields are those of `to_query`."""

    KIND: ClassVar[Kind]
    ANSWER: ClassVar[type[Struct]] = ListAnswer

    fields: _Fields = None

    @property
    def is_plain(self) -> bool:
        """Whether it asks only for what a user's key could hold."""
        return False

    def queries(self, now: float) -> list[Query]:
        """One for each list of the answer."""
        given = asdict(self)
        del given["fields"]
        return [to_query(self.KIND, now, **given)]

    def answer(self, lists: Sequence[PublishedList], fields: FieldsById | None) -> Struct:
        return ListAnswer(*astuple(lists[0]), fields)  # type: ignore[call-arg]


class Recommend(Body):
    """A list for one user or visit."""

    KIND = "user"

    user: Annotated[_Id | None, Meta(description="If unknown or absent, they get the trending list.")] = None
    n: Annotated[_Count | None, Meta(description="By default, the list's size or all of `among`.")] = None
    list: _Name = None
    where: _Where = None
    items: Annotated[
        _Ids | None, Meta(description="A visit, oldest first, after the user's history. Unknown ids are passed over.")
    ] = None
    among: Annotated[
        _Ids | None, Meta(description="Sort exactly these items, whatever the user has had. Unknown ids come last.")
    ] = None
    keep_order: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="With `among`: from 0, the model's order, to 1, the given order."),
    ] = None
    exclude: _Exclude = None

    @property
    def is_plain(self) -> bool:
        return not (self.where or self.items or self.exclude) and self.among is None


class Similar(Body):
    """The items that are most like one item."""

    KIND = "similar"

    item: Annotated[_Id, Meta(description="A product or a variant. An unknown id gets an empty list.")]
    n: _Size = None
    list: _Name = None
    where: _Where = None
    exclude: _Exclude = None
    user: _Viewer = None


class Together(Body):
    """What is bought with a cart."""

    KIND = "together"

    items: Annotated[_Ids, Meta(description="The cart. Unknown ids are passed over.")]
    n: _Size = None
    list: _Name = None
    where: _Where = None
    exclude: _Exclude = None
    user: _Viewer = None


class Row(Struct, forbid_unknown_fields=True):
    """One row of a page."""

    kind: Kind = "user"
    n: _Size = None
    list: _Name = None
    where: _Where = None


class Page(Body):
    """Several rows with no item twice. An earlier row has the first choice."""

    ANSWER = PageAnswer

    rows: Annotated[list[Row], Meta(min_length=1, max_length=MAX_PAGE_ROWS)]
    user: Annotated[_Id | None, Meta(description="Whose page it is. Every row takes their history into account.")] = (
        None
    )
    item: Annotated[_Id | None, Meta(description="The viewed item, for the kinds similar and together.")] = None
    items: Annotated[
        _Ids | None, Meta(description="The cart for the kind together, in place of `item`. A visit for the kind user.")
    ] = None
    exclude: _Exclude = None

    def queries(self, now: float) -> list[Query]:
        rows = [asdict(row) for row in self.rows]
        return to_page(rows, now, user=self.user, item=self.item, items=self.items, exclude=self.exclude)

    def answer(self, lists: Sequence[PublishedList], fields: FieldsById | None) -> Struct:
        return PageAnswer(lists, fields)


class Refusal(Struct):
    """Why a request was not answered."""

    detail: str


ROUTES: dict[str, type[Body]] = {
    "/v1/recommend": Recommend,
    "/v1/similar": Similar,
    "/v1/together": Together,
    "/v1/page": Page,
}
