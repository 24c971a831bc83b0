"""Checks the fields of a query. Python's calls, the HTTP routes and the commands all hand theirs to these functions."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from numbers import Real
from typing import Any, get_args

import numpy as np

from bpr_stream.config.rules import MAIN, parse_where
from bpr_stream.errors import InputError
from bpr_stream.events.values import to_id
from bpr_stream.lists.query import Kind, Query
from bpr_stream.records import MAX_ID_BYTES

Id = str | int
Where = Mapping[str, Any]

MAX_QUERY_IDS = 10_000  # in each of `items`, `among` and `exclude`; and in the rows of a page together
MAX_PAGE_ROWS = 20
MAX_FIELDS = 100
_FEW_IDS = 8
_ROW_FIELDS = ("kind", "list", "n", "where")


def to_query(
    kind: Kind,
    now: float,
    *,
    user: Id | None = None,
    item: Id | None = None,
    n: int | None = None,
    list: str | None = None,
    where: Where | None = None,
    items: Iterable[Id] | None = None,
    among: Iterable[Id] | None = None,
    exclude: Iterable[Id] | None = None,
    keep_order: float | None = None,
) -> Query:
    """The query for one list. The fields have their public names. Raises InputError, which names the bad one."""
    user_id = None if user is None else to_id(user, "user")
    item_id = to_id(item, "item") if kind == "similar" else None
    try:
        conditions = () if where is None else parse_where(where)
    except ValueError as error:
        raise InputError(f"Bad value for where: {error}.") from None
    if keep_order is not None and among is None:
        raise InputError("keep_order says how far to keep the order of `among`, which is not given.")
    return Query(
        [user_id if kind == "user" else item_id],
        kind,
        MAIN if list is None else list,
        None if n is None else to_count(n, "n"),
        conditions,
        now,
        items=() if items is None else _to_query_ids(items, "items"),
        among=None if among is None else _to_query_ids(among, "among"),
        exclude=() if exclude is None else _to_query_ids(exclude, "exclude"),
        keep_order=0.0 if keep_order is None else _to_share(keep_order, "keep_order"),
        user=None if kind == "user" else user_id,
    )


def to_page(
    rows: Sequence[Mapping[str, Any]],
    now: float,
    *,
    user: Id | None = None,
    item: Id | None = None,
    items: Iterable[Id] | None = None,
    exclude: Iterable[Id] | None = None,
    default_n: int | None = None,
) -> list[Query]:
    """The query for each row of a page. None of them lists the page's own `item` and `items`."""
    if not isinstance(rows, list | tuple):
        raise InputError(f'rows is a list of rows, such as [{{"kind": "user"}}], and not {rows!r:.60}.')
    if not 1 <= len(rows) <= MAX_PAGE_ROWS:
        raise InputError(f"A page has 1 to {MAX_PAGE_ROWS} rows, not {len(rows):,}.")
    page = to_query("user", now, user=user, items=items, exclude=exclude)
    viewed = [] if item is None else [to_id(item, "item")]
    left_out = [*page.exclude, *page.items, *viewed]
    items_by_kind = {"user": page.items, "together": page.items or viewed}
    queries = []
    for number, row in enumerate(rows):
        try:
            query = _to_row(row, now, user, item, default_n)
            if query.kind == "together" and item is None and items is None:
                raise InputError("A row of the kind together needs the page's `item`, or a cart in `items`.")
        except InputError as error:
            raise InputError(f"In rows[{number}]: {error}") from None
        queries.append(query._replace(items=items_by_kind.get(query.kind, ()), exclude=left_out))
    if sum(query.n or 0 for query in queries) > MAX_QUERY_IDS:
        raise InputError(f"The rows ask for over {MAX_QUERY_IDS:,} items together, which is the limit. Lower their n.")
    return queries


def _to_row(row: Mapping[str, Any], now: float, user: Id | None, item: Id | None, default_n: int | None) -> Query:
    if not isinstance(row, Mapping) or not all(name in _ROW_FIELDS for name in row):
        raise InputError(f"A row has the fields {', '.join(_ROW_FIELDS)}, unlike {row!r:.120}.")
    kind = row.get("kind", "user")
    if kind not in get_args(Kind):
        raise InputError(f"The kind {kind!r:.60} is none of {', '.join(get_args(Kind))}.")
    if kind == "similar" and item is None:
        raise InputError("A row of the kind similar needs the page's `item`.")
    n = default_n if row.get("n") is None else row["n"]
    return to_query(kind, now, user=user, item=item, n=n, list=row.get("list"), where=row.get("where"))


def to_field_names(names: Iterable[str]) -> list[str]:
    """Each name once. `ItemFields` checks them against the catalogue."""
    given = [] if isinstance(names, str) else list(islice(names, MAX_FIELDS + 1))
    if isinstance(names, str) or not all(isinstance(name, str) for name in given):
        raise InputError(f'fields is a list of names, such as ["title", "price"], and not {names!r:.60}.')
    if len(given) > MAX_FIELDS:
        raise InputError(f"fields has over {MAX_FIELDS} names, which is the limit.")
    return list(dict.fromkeys(given))


def _to_query_ids(values: Iterable[Id], name: str) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"Expected a list of item ids for {name}, not the single value {values!r:.60}.")
    first = values[: MAX_QUERY_IDS + 1] if type(values) is np.ndarray else islice(values, MAX_QUERY_IDS + 1)
    try:
        ids = to_ids(first, "item")
    except InputError as error:
        raise InputError(f"Bad value in {name}: {error}") from None
    if len(ids) > MAX_QUERY_IDS:
        raise InputError(f"{name} has over {MAX_QUERY_IDS:,} ids, which is the limit. Send fewer.")
    return ids


def to_ids(values: Iterable[Id], role: str) -> list[str]:
    """Many plain texts or whole numbers are checked all at once. Other values, and bad ones, go one by one."""
    if isinstance(values, str | bytes):
        raise InputError(f"Expected a list of {role} ids, not the single text {values!r:.60}.")
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iu":  # all are good ids
        return list(map(str, values.tolist()))
    given: list[Any] = list(values)
    if len(given) > _FEW_IDS and (types := set(map(type, given))) <= {str, int}:
        texts = list(map(str, given)) if int in types else given
        with suppress(UnicodeEncodeError):
            encoded = texts if "".join(texts).isascii() else map(str.encode, texts)
            if all(texts) and max(map(len, encoded)) <= MAX_ID_BYTES:
                return texts
    return [to_id(value, role) for value in given]


def to_count(value: int, name: str) -> int:
    if operator.index(value) < 0:
        raise InputError(f"{name} is {value}; it must be 0 or more.")
    return operator.index(value)


def _to_share(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} is {value!r:.60}; it must be a number from 0 to 1.")
    return float(value)
