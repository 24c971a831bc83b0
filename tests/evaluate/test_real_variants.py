"""Online Retail, where the letters that end a stock code name a variant. Half of the lines become views of products."""

import json

import pandas as pd
import pytest

from bpr_stream import Recommender
from tests.support.processes import run
from tests.support.shop import ids

pytestmark = pytest.mark.long


def products(codes):
    return codes.str.replace(r"(?<=\d)[A-Za-z]+$", "", regex=True)


@pytest.fixture(scope="module")
def shop(data_dir):
    events = pd.read_csv(data_dir / "online-retail.csv.gz", dtype={"user": str, "item": str})
    is_view = events.sample(frac=0.5, random_state=0).index
    events.loc[is_view, "item"] = products(events.item[is_view])
    events.loc[is_view, "event"] = "view"
    items = pd.read_csv(data_dir / "online-retail.items.csv.gz", dtype={"item": str})
    return events, items.assign(product=products(items.item))


def test_recall_is_that_of_a_log_whose_ids_were_rewritten(shop, tmp_path):
    events, items = shop

    def recall(events, items, *flags):
        events.to_csv(tmp_path / "events.csv", index=False)
        items.to_csv(tmp_path / "items.csv", index=False)
        result = run("evaluate", tmp_path / "events.csv", "--catalogue", tmp_path / "items.csv", "--json", *flags)
        return json.loads(result.stdout)["methods"]["bpr-stream"]["recall@10"]

    by_variants = recall(events, items, "--set=catalogue.parent=product")
    first_variants = items.assign(item=items["product"]).drop(columns="product").drop_duplicates("item")
    rewritten = recall(events.assign(item=products(events.item)), first_variants)
    assert by_variants == pytest.approx(rewritten, rel=0.02)


@pytest.mark.parametrize("learned_before", [0, 200_000])
def test_no_list_has_a_variant_or_a_product_twice(shop, learned_before):
    events, items = shop
    model = Recommender({"catalogue": {"parent": "product"}})
    baskets = events.user + events.timestamp.astype(str)
    early = slice(learned_before)
    late = slice(learned_before, None)
    model.learn(events.user[early], events.item[early], baskets=baskets[early])
    model.update_items(items)
    model.learn(events.user[late], events.item[late], baskets=baskets[late])
    lists = [*model.recommend_many(events.user.unique(), 20), model.recommend(None, 200)]
    lists += [each for item in items.item for each in (model.similar(item), model.together([item]))]
    known = set(items["product"])
    for listed in map(ids, lists):
        assert len(set(listed)) == len(listed)
        assert known.issuperset(listed)
    assert sum(map(len, lists)) > 10 * len(lists)
