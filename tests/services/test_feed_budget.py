import numpy as np

from bpr_stream.model.facts import EVENT
from bpr_stream.services.trainer.feed_budget import FeedBudget
from tests.support.models import trained


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


def test_shared_tables_go_whole_or_not_at_all_while_the_items_use_up_the_budget():
    recommender, clock = trained(lists={"named": {"again": {"had": "only"}}}), Clock()
    recommender._learner.warm_up()
    model, random, events = recommender._model, np.random.default_rng(0), np.zeros(500, EVENT)
    model.item_factors.grow(50_000)
    budget, shared = FeedBudget(model, clock), ["network", "blend_weights", "only.blend_weights"]
    shared += "blend_layer", "only.blend_layer"
    sent = {name: [] for name in [*shared, "item_factors"]}
    for _ in range(1000):  # ten seconds
        clock.now += 0.01
        events["item"] = random.integers(50_000, size=len(events))
        for name in sent:
            table, rows = model.factor_parts[name], events["item"] if name == "item_factors" else [1]
            table.put(rows, table.data[rows])
        for name, arrays in budget.take(events).items():
            sent[name].append(arrays["rows"].tolist())
    for name in shared:
        assert all(rows == list(range(model.factor_parts[name].size)) for rows in sent[name])
    assert 8 <= len(sent["network"]) <= 13
    assert 80 <= len(sent["blend_weights"]) == len(sent["only.blend_weights"]) <= 100
    assert 10**7 <= sum(map(len, sent["item_factors"])) * model.item_factors.row_bytes <= 1.1 * 10**7

    clock.now += 2
    assert "network" in budget.take(events[:0])
    clock.now += 2
    assert budget.take(events[:0]).keys() == {"item_factors"}
