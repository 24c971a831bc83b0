"""`explain` names the campaign that moves or bars an item."""

import pytest

from bpr_stream.explain.reasons import explainer_of
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from tests.support.models import KINDS
from tests.support.shop import NOW, ids, passes, shop

CAMPAIGNS = {
    "weekend": {"where": {"category": "top1"}, "boost": 20},
    "launch": {"where": {"item": "i398"}, "pin": 2},
    "recall": {"where": {"category": "sub5"}, "exclude": True},
    "over": {"where": {"in_stock": True}, "boost": 9, "until": NOW},
}


@pytest.mark.parametrize(("user", "n"), [("u1", 10), ("u2", 200), ("stranger", 10)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_item_names_its_campaigns_and_its_shares_still_add_up(kind, user, n):
    model, items = shop(kind=kind, campaigns=CAMPAIGNS)
    ranked = model.recommend(user, n, now=NOW)
    explainer = explainer_of(Lists(model._model), Query([user], n=n, now=NOW))
    reasons = explainer.explain(ids(ranked))
    assert reasons[1].phrase == "pinned to slot 2 by the campaign 'launch'"
    for (item, score), reason in zip(ranked, reasons, strict=True):
        is_boosted = passes(items[item], CAMPAIGNS["weekend"]["where"])
        assert reason.campaigns == ["launch"] * (item == "i398") + ["weekend"] * is_boosted
        assert reason.phrase.endswith("; boosted by the campaign 'weekend' (x20)") == is_boosted
        assert sum(reason.shares.values()) == pytest.approx(score, abs=2e-3)


def test_an_item_that_is_kept_out_names_the_campaign():
    model, _ = shop(campaigns=CAMPAIGNS)
    listed = ids(model.recommend("u2", now=NOW))
    kept_out = explainer_of(Lists(model._model), Query(["u2"], n=10, now=NOW)).kept_out()
    assert [each.text for each in kept_out.status_of("i389", listed).obstacles] == ["excluded by the campaign 'recall'"]
    assert "campaigns.weekend" in {each.rule for status in kept_out.by_rules(listed) for each in status.obstacles}
