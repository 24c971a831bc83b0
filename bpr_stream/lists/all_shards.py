"""Answers queries in a process that holds every shard: each user goes to the shard that makes their list."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bpr_stream.lists.joint_trends import trending_state
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Answer, Query, known_rows, row_with_history
from bpr_stream.lists.shards import TrendSurvey, history_part, report_on
from bpr_stream.lists.viewer import Viewer
from bpr_stream.records import NO_ROW, HistoryPart, TrendReport


class _ShardsInMemory:
    """One shard's view of the others."""

    def __init__(self, shards: Sequence[Lists], own: Lists) -> None:
        self._shards = shards
        self._others = [each.model for each in shards if each is not own]

    def others_parts(self, user_ids: Sequence[str]) -> list[list[HistoryPart]]:
        return list(map(self._parts_of, user_ids))

    def trend_reports(self, survey: TrendSurvey) -> list[TrendReport]:
        nominees = [item for each in self._shards for item in survey.nominees(each.ranker)]
        return [report_on(each.model, nominees, ()) for each in self._shards]

    def _parts_of(self, user_id: str) -> list[HistoryPart]:
        rows = ((model, row_with_history(model, user_id)) for model in self._others)
        return [history_part(model, row) for model, row in rows if row != NO_ROW]


class AllShards:
    """Answers queries from all of a model's shards, as their readers write the keys between them."""

    def __init__(self, shards: Mapping[int, Lists]) -> None:
        """Shard 0 must be there. Another may be missing if no trainer has had it yet."""
        self._lists = dict(sorted(shards.items()))
        if len(shards) > 1:
            every = list(self._lists.values())
            self._lists = {shard: own.beside(_ShardsInMemory(every, own)) for shard, own in self._lists.items()}
        self.first = self._lists[0]
        self.every = list(self._lists.values())
        self._trending: dict[object, Answer] = {}
        self._trending_state: object = None

    def answer(self, query: Query) -> list[Answer]:
        """One answer for each owner, who must be given by id. Items' lists are shard 0's, which writes their keys."""
        if len(self._lists) == 1:
            return self.first.answer(query)
        if query.user is not None:
            query = self.viewer(query.user, query.list_name).narrowed(query)
        if query.kind in ("similar", "together"):
            return self.first.answer(query)
        by_shard = defaultdict(list)
        for user_id in query.owners:
            by_shard[self._shard_of(user_id, query.items)].append(user_id)
        found: dict[str | None, Answer] = {}
        for shard, user_ids in by_shard.items():
            if shard is None:
                found |= dict.fromkeys(user_ids, self._for_newcomer(query._replace(owners=(None,))))
            else:
                answers = self._lists[shard].answer(query._replace(owners=user_ids))
                found |= {user_id: each._replace(shard=shard) for user_id, each in zip(user_ids, answers, strict=True)}
        return [found[user_id] for user_id in query.owners]

    def viewer(self, user_id: str, list_name: str) -> Viewer:
        return self.of_user(user_id).viewer(user_id, list_name)

    def of_user(self, user_id: str) -> Lists:
        """The shard that makes this user's lists."""
        shard = self._shard_of(user_id, ()) if len(self._lists) > 1 else 0
        return self._lists[shard or 0]

    def _shard_of(self, user_id: str | None, visit: Sequence[str]) -> int | None:
        """The shard that had the user's latest event, or else the one that knows most of the visit."""
        models = {shard: lists.model for shard, lists in self._lists.items()}
        rows = {shard: row_with_history(model, user_id) for shard, model in models.items()}
        times = [(models[shard].consumed_at.data[row], shard) for shard, row in rows.items() if row != NO_ROW]
        if times:
            return max(times)[1]
        known = {shard: len(known_rows(model, visit)) for shard, model in models.items()}
        return max(known, key=known.__getitem__) if any(known.values()) else None

    def _for_newcomer(self, query: Query) -> Answer:
        """A recent answer is used again, unless a control message or the catalogue has changed something since."""
        if query.among is not None or query.exclude or query.rules:
            return self.first.answer(query)[0]
        state = trending_state(self.first.model, query.now)
        if state != self._trending_state:
            self._trending = {}
            self._trending_state = state
        where = repr(query.where)  # as 1 and true are equal in Python
        key = (query.kind, query.list_name, query.n, query.filters, where)
        if key not in self._trending:
            (self._trending[key],) = self.first.answer(query)
        return self._trending[key]
