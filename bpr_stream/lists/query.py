"""Defines what any caller asks of `Lists`, and what it gets. Ids are text here, so that any shard can take a query."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.config.lists import ListSettings
from bpr_stream.config.rules import MAIN, Condition, Rules
from bpr_stream.errors import InputError
from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.request import NO_ROWS, Request
from bpr_stream.model.model import Model
from bpr_stream.records import HOLDOUT, NO_ROW, HistoryPart, Records, Rows

SCORE_DECIMALS = 4  # wherever a list leaves Python


Kind = Literal["user", "trending", "similar", "together"]


class Query(NamedTuple):
    """Asks for one list for each owner. An owner is a user, or an item for the kinds `similar` and `together`.

    Owners are ids or, from a caller that holds the model, rows of accounts or items. None is a newcomer.
    """

    owners: Sequence[str | None] | Rows = (None,)
    kind: Kind = "user"
    list_name: str = MAIN
    n: int | None = None  # by default all of `among`, or else the size of each owner's list
    where: tuple[Condition, ...] = ()  # beside the list's own conditions
    now: float = 0.0  # in Unix seconds
    items: Sequence[str] = ()  # a visit that the model has not seen, oldest first; or a cart
    among: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    filters: tuple[Filter, ...] = ()  # conditions that are already checked against the catalogue
    spare: int = 0  # a list may have this many items more, as far as they come at little cost
    rules: Rules | None = None  # in place of those that the settings give the list, or the owner's arm
    session: float = 1.0  # below 1 for a list that will be read later, when the visit may be over
    keep_order: float = 0.0  # from 0 to 1: how far the order of `among` counts beside the model's
    user: str | None = None  # who will see the one list of a kind other than `user`

    def request(self, rules: Rules, model: Model) -> Request:
        """What a ranker of that model needs, for a list with these rules."""
        n = self.n
        if n is None:
            n = rules.size if self.among is None else len(self.among)
        rules = rules.narrowed(self.where) if self.where else rules
        request = Request(n, rules, self.now, self.filters, self.spare, session=self.session)
        if self.among is None and not self.exclude:
            return request
        among = None
        if self.among is not None:
            among = np.array(list(dict.fromkeys(known_rows(model, self.among).tolist())), np.int32)
        exclude = np.sort(known_rows(model, self.exclude))
        return request._replace(among=among, keep_order=self.keep_order, exclude=exclude)


class Source(NamedTuple):
    """What makes a list: the published model, or an arm of the running experiment."""

    ranker: Ranker  # of another model, for the arm `model:NAME`
    rules: Rules
    name: str  # as a published list has it in `source`
    experiment: str | None = None
    arm: str | None = None

    @property
    def model(self) -> Model:
        return self.ranker.model

    @property
    def is_holdout(self) -> bool:
        """Whether it is the arm `none`, whose lists are empty."""
        return self.name == HOLDOUT


class Ranked(NamedTuple):
    """The lists of a query, in its order. Items are the published model's rows."""

    top: Top
    placements: Records  # of each item: see PLACEMENT
    sources: Sequence[Source]
    others_parts: Mapping[int, Sequence[HistoryPart]] = {}  # by list: the history that other shards have added
    unmet_ids: Sequence[str] = ()  # the items that only other shards have met. Their rows follow the model's last.


class Answer(NamedTuple):
    """One list, by ids."""

    items: list[str]
    scores: list[float]
    source: str
    model: str
    shard: int = 0
    experiment: str | None = None
    arm: str | None = None


def rules_of(lists: ListSettings, name: str, kind: str) -> Rules:
    rules = lists.rules.get(name)
    if rules is None:
        known = f"The settings have {', '.join(lists.named)}." if lists.named else "The settings have none."
        raise InputError(f"There is no list {name!r:.120} under lists.named. {known}")
    return rules.of_target(kind)


def known_rows(model: Model, item_ids: Sequence[str]) -> Rows:
    """The rows of those items that the model has. A variant stands for its product."""
    if not item_ids:
        return NO_ROWS
    rows = model.catalogue.variants.products(model.item_ids.find(item_ids))
    known: Rows = rows[rows != NO_ROW]
    return known


def rows_with_history(model: Model, user_ids: Sequence[str | None]) -> Rows:
    """The account that each id is or stands for. NO_ROW for a placeholder, or one with no event in the model."""
    texts = [user_id or "" for user_id in user_ids]
    rows = model.user_ids.find(texts)
    if model.placeholders.among(texts):
        rows[model.placeholders.flags(texts)] = NO_ROW
    totals = model.history.users.view.data["total"]
    if 0 in totals[rows].tolist():  # as every alias has
        accounts = model.aliases.accounts(rows)
        rows = np.where(model.has_past(accounts), accounts, NO_ROW).astype(np.int32)
    return rows


def row_with_history(model: Model, user_id: str | None) -> int:
    return int(rows_with_history(model, [user_id])[0])


def lists_of_ids(
    top: Top, model: Model, decimals: int | None = None, unmet_ids: Sequence[str] = ()
) -> Iterator[tuple[list[str], list[float]]]:
    """Each list's item ids and scores, without its unused places."""
    texts = model.item_ids.texts
    rounded = top.scores if decimals is None else top.scores.astype(float).round(decimals)
    for rows, scores in zip(top.items.tolist(), rounded.tolist(), strict=True):
        if NO_ROW in rows:
            scores = [score for row, score in zip(rows, scores, strict=True) if row != NO_ROW]
            rows = [row for row in rows if row != NO_ROW]
        if unmet_ids:
            yield [texts[row] if row < len(texts) else unmet_ids[row - len(texts)] for row in rows], scores
        else:
            yield [texts[row] for row in rows], scores
