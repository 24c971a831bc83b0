"""Gives the ranker of a newcomer's list. With several shards, its model is a small one with the counts of them all."""

from bpr_stream.config.rules import Rules
from bpr_stream.lists.query import Query
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.shards import OtherShards, TrendSurvey, joint_model
from bpr_stream.model.model import Model

_KEPT_SECONDS = 0.25  # a joint model takes milliseconds to make
_DEEPER = 4


def trending_state(model: Model, now: float) -> object:
    """Whatever is kept of a joint trending list may be used again while this stays the same."""
    return now // _KEPT_SECONDS, model.ops, model.catalogue.changes.position


class JointTrends:
    """Makes the joint models of one shard, and keeps those that the rows of pages need for a moment."""

    def __init__(self, ranker: Ranker, other_shards: OtherShards | None) -> None:
        self._ranker = ranker
        self._other_shards = other_shards
        self._kept: dict[object, Ranker] = {}
        self._state: object = None

    def ranker_for(self, query: Query, rules: Rules) -> Ranker:
        """Queries that differ only in what they exclude share a model, which has enough items for each of them."""
        if not (self._other_shards and query.exclude) or query.among is not None or query.rules:
            return self._made(query, rules)
        state = trending_state(self._ranker.model, query.now)
        if state != self._state:
            self._kept = {}
            self._state = state
        depth = rules.size
        while depth < (rules.size if query.n is None else query.n) + len(query.exclude):
            depth *= _DEEPER
        where = repr(query.where)  # as 1 and true are equal in Python
        key = (query.kind, query.list_name, depth, query.filters, where)
        if key not in self._kept:
            self._kept[key] = self._made(query._replace(n=depth, exclude=()), rules)
        return self._kept[key]

    def _made(self, query: Query, rules: Rules) -> Ranker:
        survey = TrendSurvey(self._ranker, query, rules)
        reports = self._other_shards.trend_reports(survey) if self._other_shards else []
        return Ranker(joint_model(self._ranker.model, reports)) if reports else self._ranker
