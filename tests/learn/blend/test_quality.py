"""Recall@10 on the real logs, with default settings, through the public API."""

import pytest

from tests.support.abuse import ABUSERS, best_place_for_new_ids, rows_with_stuffed_trending, with_abusers
from tests.support.protocol import CASES, read_log, recall_at_10

pytestmark = pytest.mark.long

EVERY_EVENT = 10**9


# A sample leaves four standard errors or more between the model and its target. On ML-100K no sample would.
@pytest.mark.parametrize(
    ("name", "samples", "target"),
    [
        ("Globo", 15_000, 0.64),
        ("ML-100K", EVERY_EVENT, 0.21),
        ("MovieTweetings", 20_000, 0.265),
        ("Retail", 20_000, 0.048),
        ("Retail, repeats", 20_000, 0.087),
    ],
)
def test_recall_reaches_its_target(data_dir, name, samples, target):
    case = CASES[name]
    log = read_log(data_dir / f"{case.log}.csv.gz", case.rows)
    assert recall_at_10(log, case.settings, case.start, samples) >= target


@pytest.mark.parametrize("name", ["online-retail", "yoochoose-100k"])
def test_fifty_new_ids_do_not_put_an_obscure_item_in_the_trending_top_ten(data_dir, name):
    assert (best_place_for_new_ids(read_log(data_dir / f"{name}.csv.gz", 80_000), trials=2) or 51) > 10


def test_two_abusers_with_a_third_of_the_traffic_do_not_steer_the_lists(data_dir):
    calm, start = read_log(data_dir / "movietweetings.csv.gz", 60_000), 12_000
    abused, stuffed = with_abusers(calm, start)
    assert recall_at_10(abused, start=start, unscored_users=ABUSERS) >= 0.97 * recall_at_10(calm, start=start)
    assert rows_with_stuffed_trending(abused, stuffed) == []
