"""Compiles or loads the kernels on a toy model, so that no click and no query has to wait for them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from bpr_stream.config.rules import Reservation, Rules, parse_where
from bpr_stream.errors import RuleError
from bpr_stream.explain.reasons import explainer_of
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.model.batch import Batch
from bpr_stream.model.control import apply_ops, update_items
from bpr_stream.model.enrolment import Joined
from bpr_stream.model.facts import observe_all
from bpr_stream.model.model import Model
from bpr_stream.model.typed_history import TYPED_EVENT, Typed, TypedHistory
from bpr_stream.model.variants import Variants
from bpr_stream.records import Arm, ControlOp, Events, ItemUpdate
from bpr_stream.settings import Settings
from bpr_stream.store.list_encoder import ListEncoder
from bpr_stream.store.lists import PublishedList

if TYPE_CHECKING:
    from bpr_stream.learn.learner import Learner

_TOY_EVENTS = 200
_TAGGED = parse_where({"tag": "a"})


def compile_for_trainer(settings: Settings, learner_of: Callable[[Model], "Learner"]) -> None:
    """The learners are handed in, so that a process that only publishes never imports them."""
    lists = settings.lists
    _learn(learner_of, settings.model.kind, settings.model.factors, bool(lists.together), bool(lists.fatigues))
    if lists.had_types:
        _record_types()


def compile_for_reader(settings: Settings) -> None:
    """It compiles only what these settings need."""
    lists = settings.lists
    has_rules = any(rules.names_fields or rules.campaigns for rules in lists.rules.values())
    _make_keys(settings.model.kind, settings.model.factors, has_rules, bool(lists.together), bool(lists.fatigues))
    if any(rules.picks_own_items for rules in lists.rules.values()):
        _sort_own_items(settings.model.kind, settings.model.factors)


def compile_for_server(settings: Settings) -> None:
    _answer_queries(settings.model.kind, settings.model.factors)


def compile_for_explaining(settings: Settings) -> None:
    """The list is longer than its candidates, so each kind of score is split."""
    lists = Lists(_observed(_toy_model(settings.model.kind, settings.model.factors, False), False))
    query = Query(["0"], n=_TOY_EVENTS)
    explainer_of(lists, query).explain(lists.answer(query)[0].items)


def prepare_scopes(lists: Lists, now: float) -> None:
    """Make each list's scope, which reads the fields that its rules name from the whole catalogue."""
    for name in lists.model.settings.lists.rules:
        with suppress(RuleError):  # a query for that list gets it
            lists.make(Query(list_name=name, n=1, now=now))


@cache
def _learn(
    learner_of: Callable[[Model], "Learner"], kind: str, factors: int, has_baskets: bool, has_impressions: bool
) -> None:
    learner = learner_of(_toy_model(kind, factors, has_impressions))
    for batch in _toy_batches(learner.model, has_baskets):
        learner.learn(batch)
    learner.warm_up()


@cache
def _make_keys(kind: str, factors: int, has_rules: bool, has_baskets: bool, has_impressions: bool) -> None:
    model = _observed(_toy_model(kind, factors, has_impressions), has_baskets)
    lists = Lists(model)
    whole = Query(["0"], n=_TOY_EVENTS)  # it runs out of candidates, and so searches every item too
    queries = [whole, Query(kind="trending")]
    if has_baskets:
        queries.append(Query(["0"], "together"))
    if has_rules:
        queries.append(whole._replace(rules=Rules(max_per=(("tag", 1),), reserve=(Reservation((1,), _TAGGED),))))
        queries.append(whole._replace(where=_TAGGED))
    for query in queries:
        lists.make(query)
    policy = RefreshPolicy(model)
    policy.note_events(policy.choose(1), np.ones(1, np.int64))
    ListEncoder(model).encode_in_bulk(lists.make(whole).top, PublishedList((), (), "", "", 0.0))
    list(apply_ops(model, [ControlOp("start_experiment", "toy", arms=(Arm("popular", 1), Arm("model", 1)))]))
    model.enrolment.join(Joined(model.user_ids.find(["0"]), np.zeros(1, np.int32)))
    lists.make(whole)


def _record_types() -> None:
    TypedHistory(Variants()).add(Typed(("toy",), np.zeros(1, TYPED_EVENT)), 0)


@cache
def _sort_own_items(kind: str, factors: int) -> None:
    """They are scored as those of `among` are."""
    _record_types()
    Lists(_observed(_toy_model(kind, factors, False), False)).make(Query(["0"], among=["0"]))


@cache
def _answer_queries(kind: str, factors: int) -> None:
    """Adds each kind of query, and each change that the feed may bring, to what a reader needs."""
    _make_keys(kind, factors, True, True, True)
    _record_types()
    model = _observed(_toy_model(kind, factors, False), False)
    shards = AllShards({0: Lists(model), 1: Lists(model)})
    newcomer = Query(n=2, where=_TAGGED)
    user = newcomer._replace(owners=["1"])
    for query in newcomer, user._replace(items=["1"], exclude=["1"]), newcomer._replace(among=["0"]):
        shards.answer(query)
    model.item_events.add(model.item_ids.find(["0"]))
    shards.answer(user)
    shards.answer(Query(["0"], "similar", where=_TAGGED, user="1"))
    list(apply_ops(model, [ControlOp("merge", "0", "1"), ControlOp("erase", "0")]))
    model.evict(model.user_ids.find([]), model.item_ids.find(["1"]))


def _toy_model(kind: str, factors: int, has_impressions: bool) -> Model:
    values = {"model.kind": kind, "model.factors": factors, "lists.explore": int(has_impressions)}
    return Model(Settings().replace(values))


def _toy_batches(model: Model, has_baskets: bool) -> Iterator[Batch]:
    ids = list(map(str, range(_TOY_EVENTS)))
    ones = np.ones(len(ids), np.int64)
    events = Events(ids, ids, ones.astype(np.float32), ones == 0, ones, baskets=ones if has_baskets else ones[:0])
    yield from update_items(model, [ItemUpdate("0", {"tag": "a"})], {"tag": "tags"})
    yield from model.admit(events, 0)


def _observed(model: Model, has_baskets: bool) -> Model:
    for batch in _toy_batches(model, has_baskets):
        observe_all(model.facts, batch.events)
    return model
