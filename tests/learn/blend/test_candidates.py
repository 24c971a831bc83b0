"""Candidates, features, gates and the lists made of them, against their twins."""

import inspect
from typing import NamedTuple

import numba
import numpy as np
import pytest

from bpr_stream.learn.blend import candidates as sources
from bpr_stream.learn.blend.features import NEWCOMER_GATES, fill_features
from bpr_stream.learn.blend.workspace import MOST_CANDIDATES, Boosted
from bpr_stream.model.blend_schema import DETAILS, FEATURES, GATES, TRAITS
from bpr_stream.model.user_vector import NETWORK_ROWS
from bpr_stream.records import NO_ROW
from tests.learn.blend import twins
from tests.model.twins import Event, learned, mixed_catalogue, mixed_events
from tests.support.models import main_request

LIST_LENGTH = MOST_CANDIDATES + 50
ROUNDING = 1e-3
DISLIKER, NEWEST = 1000, 1001


@numba.njit(_nrt=False)
def features_for(scoring, user):
    return fill_features(scoring, user)


class Case(NamedTuple):
    query: twins.Query
    items: list
    features: np.ndarray
    details: np.ndarray
    gates: np.ndarray
    traits: np.ndarray
    weights: tuple
    listed: list
    scores: np.ndarray


@pytest.fixture(
    scope="module",
    params=[(False, 1000), (True, 1000), (["buy"], 1000), (True, 12), (False, 1000, True), (True, 1000, True)],
    ids=["no repeats", "repeats", "repeats by type", "short histories", "catalogue and network", "all and repeats"],
)
def cases(request):
    """The candidates and lists of an unknown user, of one with only a dislike, and of others from idle to busy."""
    repeats, capacity, *is_rich = request.param
    events = [*mixed_events(4000, 300, 2500, seed=4), Event(DISLIKER, 0, "hide"), Event(NEWEST, 1, "buy")]
    recommender, past = learned(events, capacity, repeats, mixed_catalogue(2500, seed=4) if is_rich else ())
    model, ranker, cases = recommender._model, recommender._lists.ranker, []
    if is_rich:
        model.network.grow(NETWORK_ROWS)
        model.network.data["values"] = np.random.default_rng(4).normal(0, 0.1, model.network.data["values"].shape)
    counts = {item: past.trend_counts(item) for item in past.clicks}
    v, weights = model.item_factors.data["values"].astype(float), model.blend.weights
    for user in model.user_ids.find(list(map(str, ["unknown", DISLIKER, NEWEST, 0, 1, 2, *range(3, 300, 25)]))):
        request = main_request(model, LIST_LENGTH)
        top, (scoring, _) = (
            ranker.personal(np.array([user], np.int32), request).top,
            ranker.scorer.blend_of(model.history.view, request),
        )
        count, candidates = features_for(scoring, int(user)), scoring.candidates
        assert not any(scoring.scratch[name].any() for name in scoring.scratch.dtype.names)
        found = candidates.items[:count].tolist(), *(each[:count].copy() for each in candidates[1:3])
        found += candidates.gates.copy(), candidates.traits.copy()
        query = twins.Query(past, counts, v, model.network.data["values"].astype(float), int(user), repeats)
        if not query.has_tied_bridges():
            cases.append(Case(query, *found, weights, top.items[0].tolist(), top.scores[0]))
    assert cases[0].query.user == NO_ROW
    assert len(cases) > 8
    return cases


def assert_best(chosen, scores, wanted):
    """`chosen` are the best `wanted`, but for ties within rounding."""
    assert len(set(chosen) & set(scores)) == len(chosen) == min(wanted, len(scores))
    worst = min((scores[item] for item in chosen), default=np.inf)
    assert all(scores[item] <= worst + ROUNDING for item in set(scores) - set(chosen))


def test_every_source_feature_and_gate_has_a_twin():
    assert [name for name in (*FEATURES.names, *DETAILS.names, *GATES, *TRAITS.names) if not hasattr(twins, name)] == []
    gather = inspect.unwrap(sources.gather)
    called = [name for name in gather.__code__.co_names if callable(getattr(sources, name, None))]
    assert called == [source.__name__ for source in (*twins.SOURCES, twins.raised)]


@pytest.mark.long
def test_boosted_items_fill_the_room_that_the_other_sources_leave():
    recommender, past = learned(mixed_events(4000, 300, 2500, seed=4), 1000, False, ())
    model, ranker = recommender._model, recommender._lists.ranker
    counts = {item: past.trend_counts(item) for item in past.clicks}
    v, network = (table.data["values"].astype(float) for table in (model.item_factors, model.network))
    boosts = dict.fromkeys(list(counts)[-100:], 20.0)
    logs = np.zeros(model.items.size, np.float32)
    logs[list(boosts)] = np.log(20)
    for user in range(5):
        scoring, _ = ranker.scorer.blend_of(model.history.view, main_request(model, LIST_LENGTH))
        found = []
        for named in [], list(boosts):
            count = features_for(scoring._replace(boosted=Boosted(logs, np.array(named, np.int32))), user)
            found.append(scoring.candidates.items[:count].tolist())
        others, every = found
        query = twins.Query(past, counts, v, network, user, False)
        offers, wanted = twins.raised(query, boosts, others)
        offers = {item: score for item, score in offers.items() if item not in {*others, *query.excluded}}
        assert offers
        assert_best(every[len(others) :], offers, wanted)


def test_each_source_adds_its_best_items_that_are_neither_excluded_nor_taken(cases):
    for case in cases:
        taken, rest = set(case.query.excluded), case.items
        for source in twins.SOURCES:
            offers, wanted = source(case.query)
            offers = {item: score for item, score in offers.items() if item not in taken}
            chosen = rest[: min(wanted, len(offers))]
            assert_best(chosen, offers, wanted)
            taken, rest = taken | set(chosen), rest[len(chosen) :]
        assert rest == []


@pytest.mark.parametrize("name", FEATURES.names)
def test_a_feature_equals_its_twin(cases, name):
    for case in cases:
        expected = [getattr(twins, name)(case.query, item) for item in case.items]
        np.testing.assert_allclose(case.features[name], expected, rtol=ROUNDING, atol=1e-4)
    is_used, query = any(case.features[name].any() for case in cases), cases[0].query
    assert is_used == bool(query.past.attributes) if name in ("likeness", "unseen") else is_used or not query.repeats


@pytest.mark.parametrize("name", DETAILS.names)
def test_a_detail_equals_its_twin_and_a_newcomer_has_none(cases, name):
    for case in cases:
        expected = [getattr(twins, name)(case.query, item) if case.query.context else 0 for item in case.items]
        np.testing.assert_allclose(case.details[name], expected, rtol=ROUNDING, atol=ROUNDING)
    assert any(case.details[name].any() for case in cases) or (name.startswith("is_") and not cases[0].query.repeats)


@pytest.mark.parametrize("name", TRAITS.names)
def test_a_trait_equals_its_twin(cases, name):
    expected = [getattr(twins, name)(case.query) if case.query.context else 0 for case in cases]
    np.testing.assert_allclose([case.traits[name][0] for case in cases], expected, rtol=ROUNDING, atol=ROUNDING)


@pytest.mark.parametrize("name", GATES)
def test_a_gate_equals_its_twin(cases, name):
    found = [case.gates[GATES.index(name)] for case in cases]
    np.testing.assert_allclose(found, [getattr(twins, name)(case.query) for case in cases], atol=1e-5)


def test_an_unknown_user_has_the_newcomers_gates(cases):
    np.testing.assert_allclose(cases[0].gates, NEWCOMER_GATES, atol=1e-5)


def test_a_list_starts_with_the_candidates_by_their_blended_scores(cases):
    for case in cases:
        count = len(case.items)
        assert sorted(case.listed[:count]) == sorted(case.items)
        scores = sum(
            np.reshape(case.features[name], (count, -1))
            @ np.ravel(case.gates.astype(float) @ case.weights.linear[name])
            for name in FEATURES.names
        )
        if case.query.context:
            of_items = np.hstack([each.view(np.float32).reshape(count, -1) for each in (case.features, case.details)])
            of_user = np.concatenate([case.gates, case.traits.view(np.float32)])
            of_layer = [twins.layer_score(case.weights.layer["values"], values, of_user) for values in of_items]
            assert np.std(of_layer) > 0.01
            scores += of_layer
            scores -= [0.7 * twins.commonness(case.query, item) * (not case.query.repeats) for item in case.items]
        by_item = dict(zip(case.items, scores, strict=True))
        np.testing.assert_allclose(case.scores[:count], [by_item[item] for item in case.listed[:count]], atol=ROUNDING)
        assert (np.diff(case.scores) <= 0).all()


def test_a_list_longer_than_the_candidates_goes_on_in_the_factor_models_order(cases):
    for case in cases:
        query, rest = case.query, case.listed[len(case.items) :]
        others = {item: twins.factor_score(query, item) for item in set(query.counts) - query.excluded - {*case.items}}
        assert_best(rest, others, LIST_LENGTH - len(case.items))
        assert np.diff([others[item] for item in rest]).max() <= ROUNDING
