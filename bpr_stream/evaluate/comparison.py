"""Compares the model with the baselines on a log, and gives every method's figures and a verdict."""

from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import msgspec
import numpy as np

from bpr_stream.config.rules import MAIN
from bpr_stream.evaluate.baselines import MEANINGS, baseline_lists
from bpr_stream.evaluate.costs import CampaignCost, RuleCost, campaign_cost, rule_cost
from bpr_stream.evaluate.list_rules import choose_campaigns
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.measures import Interval, Measures, mean
from bpr_stream.evaluate.replay import Items, Replayed, Served, replay
from bpr_stream.evaluate.served import sweep_allowance
from bpr_stream.evaluate.trials import Trials, choose_trials
from bpr_stream.experiments.outcomes import NO_TYPE, OTHER_TYPES
from bpr_stream.records import NO_ROW, REPEAT_ONLY, Flags, Rows
from bpr_stream.settings import Settings

OURS = "bpr-stream"
WITH_RULES = "with rules"

_BESTSELLERS = "popular"  # the baseline that most shops would replace
_KNOWN_EVENTS = {"0": (0, 0), "1-4": (1, 4), "5+": (5, np.inf)}
_PERIODS = 10
_MOST_TYPES = 10  # that are scored apart; the rarer ones are scored together
_OUTCOME_WORDS = {"wins": "wins against", "ties": "ties with", "loses": "loses to"}
_FEWEST_USERS = 20  # a bootstrap over fewer says little

_Advance = Callable[[int], None]
_Baselines = dict[str, dict[str, Rows]]


class Method(msgspec.Struct):
    """The figures of the model, or of one baseline at its best setting."""

    recall: float = msgspec.field(name="recall@10")
    ndcg: float = msgspec.field(name="ndcg@10")
    coverage: float
    head_share: float = msgspec.field(name="top_1_percent_share")
    intervals: dict[str, Interval]
    by_known_events: dict[str, float]
    by_event_type: dict[str, float]
    by_period: list[float]
    setting: str


class Verdict(msgspec.Struct):
    """Says whether the model beats the best baseline."""

    outcome: str  # "wins", "ties" or "loses"
    baseline: str
    difference: float  # in recall@10, paired
    interval: Interval
    sentence: str


class Lead(msgspec.Struct):
    """How far the model's recall is above the bestsellers'."""

    difference: float  # in recall@10, paired
    interval: Interval
    sentence: str


class AsServed(msgspec.Struct):
    """The recall of the keys as an application would have read them, which are older than the fresh lists."""

    recall: float = msgspec.field(name="recall@10")
    share_of_fresh: float
    difference: float  # from the fresh lists', paired
    interval: Interval
    outcome: str  # against the verdict's baseline, whose lists stay fresh
    had_share: float  # of the items served: those that the user had had, which only the trending list lets in
    writes_per_event: float  # that the sweep was allowed
    sentence: str


class Summary(msgspec.Struct, omit_defaults=True):
    """What --json prints. It has no times, file names or line numbers: the same events give the same bytes."""

    events: int
    users: int
    items: int
    ignored: int
    rejected: int
    reasons: dict[str, int]
    scorable: int
    trials: int
    trials_by_known_events: dict[str, int]
    trials_by_event_type: dict[str, int]
    methods: dict[str, Method]
    baselines: dict[str, str]  # what each one lists, in a line
    verdict: Verdict
    over_bestsellers: Lead
    served: AsServed
    rules: RuleCost | None = None
    campaigns: dict[str, CampaignCost] = {}
    catalogue_share: float | None = None  # of the events: those on the catalogue's items and products


@dataclass(frozen=True, slots=True)
class Comparison:
    """The summary, with the lists and trials that the report draws on."""

    log: Log
    trials: Trials
    lists: dict[str, Rows]  # by method, one for each of the trials' moments
    periods: list[np.ndarray[Any, Any]]  # each period's trials
    summary: Summary


def compare(
    log: Log,
    settings: Settings,
    reasons: Mapping[str, int],
    advance: _Advance,
    start: int | None = None,
    list_name: str = MAIN,
    items: Items | None = None,
) -> Comparison:
    """`reasons` count the rejected rows. `advance` is told how far the work is, in events of the log.

    The baselines obey only the list's rule on repeats, so the model that is compared with them obeys no other. If
    the list has other rules, the model also makes a list under them, on the same trials, and one for each campaign.
    """
    excluding = log.excluding(settings, list_name)
    only_had = settings.lists.rules[list_name].repeats == REPEAT_ONLY
    trials = choose_trials(log, excluding, start, only_had=only_had)
    campaigns, _ = choose_campaigns(settings, list_name, items.types if items else None, log.has_times)
    allowance = sweep_allowance(log, settings)
    replayed, baselines = _side_by_side(
        lambda tell: replay(log, trials, settings, tell, list_name, items, allowance, campaigns),
        lambda tell: baseline_lists(log, trials, excluding, settings.history.capacity, tell, only_had=only_had),
        advance,
    )
    ours = {OURS: replayed.plain}
    if replayed.under_rules is not None:
        ours[WITH_RULES] = replayed.under_rules

    measures = Measures(log, trials)
    splits = {name: (trials.known >= low) & (trials.known <= high) for name, (low, high) in _KNOWN_EVENTS.items()}
    types = _by_event_type(log, trials)
    periods = np.array_split(np.arange(len(trials.events)), max(1, min(_PERIODS, len(trials.events))))
    lists = {}
    methods = {}
    for name, candidates in ({name: {settings.model.kind: own} for name, own in ours.items()} | baselines).items():
        # Each baseline gets its best setting in hindsight, which can only favour it.
        setting, lists[name] = max(candidates.items(), key=lambda pair: mean(measures.hits(pair[1])))
        methods[name] = _measure(measures, lists[name], setting, splits, types, periods)
    best = max(baselines, key=lambda name: methods[name].recall)
    verdict = _judge(measures, measures.hits(lists[OURS]), measures.hits(lists[best]), best)
    assert replayed.served
    summary = Summary(
        events=len(log),
        users=len(log.user_ids),
        items=len(log.item_ids),
        ignored=log.ignored,
        rejected=sum(reasons.values()),
        reasons=dict(sorted(reasons.items())),
        scorable=trials.scorable,
        trials=len(trials.events),
        trials_by_known_events={name: int(split.sum()) for name, split in splits.items()},
        trials_by_event_type={name: int(split.sum()) for name, split in types.items()},
        methods=methods,
        baselines={name: MEANINGS[name] for name in baselines},
        verdict=verdict,
        served=_as_served(measures, replayed.served, lists[OURS], lists[best], verdict),
        over_bestsellers=_lead(measures, measures.hits(lists[OURS]), measures.hits(lists[_BESTSELLERS])),
    )
    if WITH_RULES in ours:
        summary.rules = rule_cost(measures, lists[WITH_RULES], lists[OURS], replayed.is_excluded, list_name)
    without = ours.get(WITH_RULES, ours[OURS])
    summary.campaigns = {
        name: campaign_cost(measures, name, made, without) for name, made in replayed.campaigns.items()
    }
    return Comparison(log, trials, lists, periods, summary)


def _side_by_side(
    ours: Callable[[_Advance], Replayed], theirs: Callable[[_Advance], _Baselines], advance: _Advance
) -> tuple[Replayed, _Baselines]:
    """The baselines' kernel releases the GIL, so it runs on another core. It stops early if the replay is cut short."""
    done = [0, 0]
    is_over = Event()

    def tell(side: int, events: int) -> None:
        if is_over.is_set():
            raise CancelledError
        done[side] = events
        advance(sum(done) // 2)

    with ThreadPoolExecutor(1) as pool:
        baselines = pool.submit(theirs, partial(tell, 1))
        try:
            return ours(partial(tell, 0)), baselines.result()
        finally:
            is_over.set()


def _by_event_type(log: Log, trials: Trials) -> dict[str, Flags]:
    """Each type's trials, the commonest type first."""
    names = [(log.types[event] if log.types else None) or NO_TYPE for event in trials.events.tolist()]
    common = dict(Counter(sorted(names)).most_common(_MOST_TYPES))
    groups = np.array([name if name in common else OTHER_TYPES for name in names], object)
    splits = {name: groups == name for name in [*common, OTHER_TYPES]}
    return {name: split for name, split in splits.items() if split.any()}


def _measure(
    measures: Measures,
    lists: Rows,
    setting: str,
    splits: Mapping[str, Flags],
    types: Mapping[str, Flags],
    periods: list[Any],
) -> Method:
    hits = measures.hits(lists)
    gains = measures.gains(lists)
    coverage, coverage_interval = measures.coverage(lists)
    return Method(
        recall=mean(hits),
        ndcg=mean(gains),
        coverage=coverage,
        head_share=measures.head_share(lists),
        intervals={
            "recall@10": measures.interval(hits),
            "ndcg@10": measures.interval(gains),
            "coverage": coverage_interval,
        },
        by_known_events={name: mean(hits[split]) for name, split in splits.items()},
        by_event_type={name: mean(hits[split]) for name, split in types.items()},
        by_period=[mean(hits[period]) for period in periods],
        setting=setting,
    )


def _lead(measures: Measures, ours: Flags, theirs: Flags) -> Lead:
    difference, interval, margin = measures.paired(ours, theirs)
    if measures.users < _FEWEST_USERS:
        return Lead(difference, interval, "That is also too few to compare it with a bestseller list.")
    ratio = f", or {mean(ours) / mean(theirs):,.2f} times as often" if mean(theirs) else ""
    sentence = (
        f"Against a bestseller list ({_BESTSELLERS}), it is {mean(ours):.1%} to {mean(theirs):.1%}{ratio} ({margin})."
    )
    return Lead(difference, interval, sentence)


def _as_served(measures: Measures, served: Served, fresh: Rows, baseline: Rows, verdict: Verdict) -> AsServed:
    hits = measures.hits(served.lists)
    fresh_hits = measures.hits(fresh)
    difference, interval, margin = measures.paired(hits, fresh_hits)
    share = round(mean(hits) / mean(fresh_hits), 5) if mean(fresh_hits) else 1.0
    outcome = _judge(measures, hits, measures.hits(baseline), verdict.baseline).outcome
    sentence = f"As served from Redis, where a list is older when it is read, it was {mean(hits):.1%}"
    if interval[0] <= 0 <= interval[1]:
        sentence += ", which does not clearly differ."
    else:
        sentence += f", or {share:.0%} of the fresh figure ({margin})."
    if outcome != verdict.outcome:
        sentence += f" That changes the verdict: as served, {OURS} {_OUTCOME_WORDS[outcome]} {verdict.baseline}."
    had_share = round(served.had_items / max(1, int(np.count_nonzero(served.lists != NO_ROW))), 5)
    writes = round(served.writes_per_event, 1)
    return AsServed(mean(hits), share, difference, interval, outcome, had_share, writes, sentence)


def _judge(measures: Measures, ours: Flags, theirs: Flags, baseline: str) -> Verdict:
    difference, interval, margin = measures.paired(ours, theirs)
    low, high = interval
    if measures.users < _FEWEST_USERS:
        sentence = f"No verdict: only {measures.users} users had an event to score, and it takes {_FEWEST_USERS}."
        return Verdict("ties", baseline, difference, interval, sentence)
    outcome = "wins" if low > 0 else "loses" if high < 0 else "ties"
    words = _OUTCOME_WORDS[outcome]
    sentence = (
        f"{OURS} {words} the best baseline, {baseline}: the next item was in its top ten {mean(ours):.1%} of the "
        f"time, against {mean(theirs):.1%} ({margin})."
    )
    return Verdict(outcome, baseline, difference, interval, sentence)
