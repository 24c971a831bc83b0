"""Scopes take bounded memory, and one for a value looks only at the items that have it."""

import tracemalloc

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.lists import columns, scopes
from bpr_stream.lists.conditions import any_of
from bpr_stream.lists.eligibility import Eligibility

ITEMS = 5000
VALUES = 500


@pytest.fixture
def model():
    model = Recommender({"catalogue": {"complete": True}})
    model.update_items([{"item": f"i{k}", "family": f"f{k % VALUES}", "size": "any"} for k in range(ITEMS)])
    model.learn(["ann"] * 100, [f"i{k}" for k in range(100)])
    return model


def growth_bytes(ask, count):
    """How much more memory is in use after that many calls than after the first."""
    ask(0)
    tracemalloc.start()
    try:
        for number in range(1, count):
            ask(number)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_the_values_of_a_where_are_not_kept(model):
    def ask(number):
        assert model.recommend(None, where={"family": ["f1", *(f"{number}-{k}" for k in range(9999))]})

    assert growth_bytes(ask, 11) < 2**20  # the values of each take 1 MiB


def test_scopes_of_nearly_every_item_stay_within_the_limit(model, monkeypatch):
    monkeypatch.setattr(scopes, "_KEPT_BYTES", 2**20)

    def ask(number):
        assert model.recommend(None, where={"family": {"not": f"f{number}"}})

    assert growth_bytes(ask, 200) < 2 * 2**20  # all of them take 10 MiB


def test_a_scope_for_each_value_tests_each_item_once(model, monkeypatch):
    passes_filter = Eligibility._passes_filter
    tested = []

    def counting(eligibility, condition, rows, now):
        tested.append(len(rows))
        return passes_filter(eligibility, condition, rows, now)

    monkeypatch.setattr(Eligibility, "_passes_filter", counting)
    for value in range(VALUES):
        assert len(model.recommend(None, 20, where={"size": "any", "family": f"f{value}"})) == ITEMS // VALUES
    assert sum(tested) == 2 * ITEMS  # by each of the two conditions


def test_old_and_new_scopes_hold_the_right_items_while_values_change(model, monkeypatch):
    monkeypatch.setattr(columns, "_UNINDEXED_CHANGES", 700)
    random = np.random.default_rng(0)
    families = {f"i{k}": [f"f{k % VALUES}"] for k in range(ITEMS)}
    for step in range(60):
        changed = {
            f"i{k}": [f"f{value}" for value in random.integers(VALUES + step, size=2)]
            for k in random.integers(ITEMS + 10 * step, size=200)
        }
        model.update_items([{"item": item, "family": values} for item, values in changed.items()])
        families |= changed
        if step % 7 == 0:
            model._model.item_changes.reset()  # as for a scope that was not used for long
        for wanted in {"f0"}, {f"f{step}", f"f{VALUES + step - 1}", "absent"}:
            scope = model._lists.scopes.get([any_of("family", wanted)], 0.0)
            expected = {item for item, values in families.items() if wanted & set(values)}
            assert set(model._model.item_ids.at(scope.rows.tolist())) == expected
