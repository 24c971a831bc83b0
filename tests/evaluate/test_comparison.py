import math
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

from bpr_stream.evaluate import data_warnings
from bpr_stream.evaluate.baselines import baseline_lists
from bpr_stream.evaluate.comparison import OURS, compare
from bpr_stream.evaluate.item_knn import KNN_SETTINGS
from bpr_stream.evaluate.log import read_log
from bpr_stream.evaluate.measures import Measures
from bpr_stream.evaluate.served import sweep_allowance
from bpr_stream.evaluate.trials import choose_trials
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings
from tests.support import protocol
from tests.support.models import stream

DEFAULTS = Settings()


def log_of(users, items, times=None, types=None, settings=DEFAULTS):
    times_us = (np.arange(len(users)) if times is None else np.array(times, np.int64)) * 10**6 + 10**15
    return read_log([RawEvents(users, items, types or [None] * len(users), times_us)], True, settings)


def summary_of(log, settings=DEFAULTS):
    return compare(log, settings, {}, lambda done: None).summary


def test_a_basket_is_scored_before_any_of_it_is_learned_and_repeats_are_not_scored():
    log = log_of(list("aabaab"), list("xyxzxy"), times=[0, 1, 1, 1, 2, 3])
    trials = choose_trials(log, log.excluding(DEFAULTS), start=1)
    assert trials.events.tolist() == [1, 2, 3, 5]
    assert trials.moments[trials.moment_of].tolist() == [1, 2, 1, 5]
    assert trials.known.tolist() == [1, 0, 1, 1]
    repeats = Settings.parse({"lists": {"repeats": True}})
    assert choose_trials(log, log.excluding(repeats), start=1).events.tolist() == [1, 2, 3, 4, 5]


def test_the_measures_of_known_lists():
    log = log_of(list("abcd"), list("wxyz"))
    measures = Measures(log, choose_trials(log, log.excluding(DEFAULTS), start=0))
    lists = np.full((4, 10), -1)
    lists[0, 0], lists[1, :3], lists[2, 0] = 0, [0, 2, 1], 0
    assert measures.hits(lists).tolist() == [True, True, False, False]
    assert measures.gains(lists).tolist() == [1, 0.5, 0, 0]
    assert (measures.coverage(lists)[0], measures.head_share(lists)) == (0.75, 0.6)


def test_intervals_resample_users_and_not_events():
    log = log_of([f"u{k // 50}" for k in range(2000)], [f"i{k}" for k in range(2000)])
    measures = Measures(log, choose_trials(log, log.excluding(DEFAULTS), start=0))
    low, high = measures.interval(log.users % 2)
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / math.sqrt(40), rel=0.15)


def plain_counts(log, moment, half_life):
    return np.bincount(log.items[:moment], 0.5 ** ((moment - np.arange(moment)) / half_life), len(log.item_ids))


def plain_knn(log, moment, setting):
    pairs = np.zeros((len(log.item_ids),) * 2)
    for user in set(log.users[:moment]):
        own = np.flatnonzero(log.users[:moment] == user)
        for a, first in enumerate(own):
            for b, second in enumerate(own):
                if 0 < abs(a - b) <= 25:
                    weight = setting.step_decay ** (abs(a - b) - 1) * (1 if b > a else setting.backward)
                    pairs[log.items[first], log.items[second]] += weight * 0.5 ** (
                        (moment - max(first, second)) / setting.half_life
                    )
    n, context = (
        plain_counts(log, moment, math.inf) + 1,
        log.items[:moment][log.users[:moment] == log.users[moment]],
    )
    sums = sum(setting.context_decay**k * pairs[h] / n[h] ** 0.5 for k, h in enumerate(context[::-1][:20]))
    return (
        sums
        / n**setting.count_power
        * (plain_counts(log, moment, setting.trend_half_life) + 0.01) ** setting.trend_power
    )


def test_the_baselines_equal_their_plain_twins():
    log = log_of(*stream(800))
    excluding = log.excluding(DEFAULTS)
    trials = choose_trials(log, excluding, start=600, most=5)
    lists = baseline_lists(log, trials, excluding, 1000, lambda done: None, occurrences=1000)  # none sampled
    for number, moment in enumerate(trials.moments):
        expected = {("item-knn", str(setting)): plain_knn(log, moment, setting) for setting in KNN_SETTINGS}
        expected["popular", "all time"] = plain_counts(log, moment, math.inf)
        expected["trending", "half-life 300 events"] = plain_counts(log, moment, 300)
        for (method, setting), scores in expected.items():
            scores[log.items[:moment][log.users[:moment] == log.users[moment]]] = -1
            np.testing.assert_allclose(scores[lists[method][setting][number]], -np.sort(-scores)[:10], rtol=1e-3)


def test_the_verdict_follows_the_paired_interval():
    log = log_of(*stream(6000, users=400, items=400))
    crippled = Settings.parse({"model": {"kind": "mf", "learning_rate": 1e-9}})
    verdict = summary_of(log, crippled).verdict
    assert (verdict.outcome, verdict.baseline) == ("loses", "item-knn")
    assert verdict.interval[0] < verdict.difference < verdict.interval[1] < 0
    assert "No verdict" in summary_of(log_of(["a", "a"], ["x", "x"])).verdict.sentence


def test_the_lead_over_bestsellers_is_paired_with_the_popular_baseline():
    summary = summary_of(log_of(*stream(6000, users=400, items=400)))
    lead, ours, popular = summary.over_bestsellers, summary.methods[OURS].recall, summary.methods["popular"].recall
    assert lead.difference == pytest.approx(ours - popular, abs=1e-4)
    assert 0 < lead.interval[0] < lead.difference < lead.interval[1]
    assert f"{ours:.1%} to {popular:.1%}, or {ours / popular:.2f} times as often" in lead.sentence
    assert "too few" in summary_of(log_of(["a", "a"], ["x", "x"])).over_bestsellers.sentence


def test_with_repeats_a_users_own_items_are_a_baseline():
    users = [f"u{k % 50}" for k in range(1000)]
    settings = Settings.parse({"lists": {"repeats": True}})
    methods = summary_of(log_of(users, [f"favourite of {user}" for user in users], settings=settings), settings).methods
    assert methods["own-items"].recall == 1 > 0.5 > methods["popular"].recall


@pytest.mark.long
def test_on_a_real_log_baselines_are_strong_and_an_independent_replay_agrees(data_dir):
    real = protocol.read_log(data_dir / "movietweetings.csv.gz")
    methods = summary_of(log_of(real.users, real.items, list(map(int, real.times)))).methods
    assert methods["popular"].recall == pytest.approx(0.118, abs=0.007)
    assert methods["trending"].recall > 0.225
    assert methods["item-knn"].recall > 0.24
    assert methods[OURS].recall == pytest.approx(protocol.recall_at_10(real, seed=1), abs=0.012)


def test_an_independent_replay_of_the_same_events_agrees_exactly(data_dir):
    real = protocol.read_log(data_dir / "movietweetings.csv.gz", 4000)
    methods = summary_of(log_of(real.users, real.items, list(map(int, real.times)))).methods
    assert methods[OURS].recall == pytest.approx(protocol.recall_at_10(real), abs=1e-5)


@pytest.mark.long
def test_with_shuffled_items_nothing_beats_popular(data_dir):
    real = protocol.read_log(data_dir / "movietweetings.csv.gz", 50_000)
    items = np.random.default_rng(0).permutation(real.items).tolist()
    methods = summary_of(log_of(real.users, items, list(map(int, real.times)))).methods
    assert max(method.recall for method in methods.values()) < methods["popular"].recall + 0.003


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda events: None, None),
        (lambda events: events.extend(events[:200]), "lists.repeats=true"),
        (lambda events: events.append(("u1", "x", "Order Refunded")), '"Order Refunded" = 0'),
        (lambda events: events.extend(("bot", f"i{k}", "buy") for k in range(100)), 'ignore_users=["bot"]'),
        (lambda events: events.extend((f"u{k}", "POST", "buy") for k in range(100)), 'ignore_items=["POST"]'),
        (lambda events: events.append(("undefined", "x", "buy")), "user is a placeholder such as 'undefined'"),
        (lambda events: events.append(("anonymous", "x", "buy")), 'ignore_users=["anonymous"]'),
        (lambda events: events.append(("17850.0", "x", "buy")), "look like '17850.0'"),
        (lambda events: events.append(("u1 ", "red shoe", "buy")), "as in 'u1 '"),
        (lambda events: events.append(("u1", "\u200bi1", "buy")), r"as in '\u200bi1'"),
    ],
)
def test_each_surprise_gets_one_warning(change, expected):
    events = [(f"u{k % 499}", f"i{k % 500}", "buy") for k in range(1000)]
    change(events)
    users, items, types = map(list, zip(*events, strict=True))
    found = list(data_warnings.warnings(log_of(users, items, types=types), DEFAULTS))
    assert Counter(expected in warning for warning in found) == ({True: 1} if expected else {})


def test_the_advice_for_great_shares_keeps_the_ids_that_are_ignored_already():
    items = [f"i{k}" for k in range(500)] + ["POST"] * 60 + ["BAG"] * 90
    log = log_of([f"u{k}" for k in range(len(items))], items)
    [warning] = data_warnings.warnings(log, DEFAULTS.replace({"events.ignore_items": ["FEE"]}))
    assert "'BAG' has 13.8% of the events, 'POST' 9.2%" in warning
    assert 'ignore_items=["FEE", "BAG", "POST"]' in warning


def test_as_served_is_near_the_fresh_figure_until_the_keys_expire():
    users, items = stream(3000, users=200)
    log = log_of(users, items, times=np.arange(3000) * 3600)
    kept = summary_of(log)
    assert kept.served.share_of_fresh > 0.95
    assert (kept.served.outcome, kept.served.had_share, kept.served.writes_per_event) == (kept.verdict.outcome, 0, 25)
    expired = summary_of(log, Settings.parse({"lists": {"ttl_seconds": 60}}))
    assert expired.methods == kept.methods
    assert expired.served.share_of_fresh < 0.7
    assert expired.served.had_share > 0
    assert "That changes the verdict: as served, bpr-stream loses to" in expired.served.sentence


def test_a_busy_log_allows_the_sweep_few_writes():
    log = log_of(*stream(4000), times=np.arange(4000) // 2000)
    assert sweep_allowance(log, DEFAULTS).tolist() == [1] * 4000


def test_rare_types_are_scored_together():
    counts = summary_of(log_of(*stream(300), types=[f"t{k % 30}" for k in range(300)])).trials_by_event_type
    assert (len(counts), list(counts)[-1]) == (11, "(other types)")
    assert min(counts.values()) > 0


def test_a_replay_that_is_interrupted_does_not_wait_for_the_baselines(monkeypatch):
    def endless(log, trials, excluding, capacity, advance, only_had):
        while True:
            advance(0)

    monkeypatch.setattr("bpr_stream.evaluate.comparison.baseline_lists", endless)
    monkeypatch.setattr("bpr_stream.evaluate.comparison.replay", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        summary_of(log_of(*stream(100)))
