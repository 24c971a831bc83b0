"""Makes every list, for keys, HTTP, exports, `explain` and Python alike. Start reading at `Lists.make`."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.arms import Arms
from bpr_stream.lists.columns import Columns
from bpr_stream.lists.conditions import Filter, check_rules
from bpr_stream.lists.groups import Group, People, Status, in_order
from bpr_stream.lists.joint_trends import JointTrends
from bpr_stream.lists.of_items import ListsOfItems
from bpr_stream.lists.query import (
    SCORE_DECIMALS,
    Answer,
    Query,
    Ranked,
    Source,
    known_rows,
    lists_of_ids,
    row_with_history,
    rows_with_history,
    rules_of,
)
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.request import NO_ROWS, Ranking, Request, stacked
from bpr_stream.lists.scopes import Scopes
from bpr_stream.lists.scorers import own_scorer
from bpr_stream.lists.shards import (
    OtherShards,
    history_part,
    joined_history,
    joined_impressions,
    joined_typed,
)
from bpr_stream.lists.unranked import UnrankedIds
from bpr_stream.lists.viewer import Viewer, viewer_with_history
from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.hidden import HiddenItems
from bpr_stream.model.history import FLAG_BITS
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, HistoryPart, Rows


class Lists:
    """Makes the lists of one shard of the published model. It changes no state.

    `challengers` has the other models that an experiment's arms name, as far as they are loaded. Its methods raise
    RuleError for rules that do not suit the catalogue. After a change of the model's settings, make a new one, and
    give it the old one's `columns`.
    """

    def __init__(
        self,
        model: Model,
        challengers: Mapping[str, Model] = {},
        other_shards: OtherShards | None = None,
        columns: Columns | None = None,
    ) -> None:
        self.model = model
        self.ranker = Ranker(model, own_scorer(Scopes(model, columns)))
        self.scopes = self.ranker.scopes
        self.eligibility = self.scopes.eligibility
        self.arms = Arms(self.ranker, challengers)
        self._of_items = ListsOfItems(self.ranker)
        self._unranked = UnrankedIds(model, self.eligibility)
        self._challengers = challengers
        self._other_shards = other_shards
        self._joint_trends = JointTrends(self.ranker, other_shards)

    def make(self, query: Query) -> Ranked:
        """One list for each of the query's owners."""
        if query.user is not None:
            query = self.viewer(query.user, query.list_name).narrowed(query)
        rules = query.rules or rules_of(self.model.settings.lists, query.list_name, query.kind)
        if query.kind in ("similar", "together"):
            return self._of_items.make(query, rules)
        people = self._resolve(query)  # 1. each one's account, arm, and history on other shards
        made = []
        unmet_ids: list[str] = []
        for group in self._groups(query, rules, people):  # 2. those who have the same source and rules
            ranking = self._rank(query, people, group)  # 3. by the source's scorer, under the list's rules
            if group.source.model is not self.model:  # 4. it may lag behind a hide or a change of stock
                ranking = self._under_own_rules(ranking, query, people, group, unmet_ids)
            made.append((group, ranking))
        return in_order(made, people, unmet_ids)  # 5. with the source of each list, and the stage of each item

    def viewer(self, user_id: str, list_name: str) -> Viewer:
        """What a user of this shard keeps out of a list that belongs to no user: what their own list would lack."""
        rules = rules_of(self.model.settings.lists, list_name, "user")
        people = self._resolve(Query([user_id], list_name=list_name))
        source = self._arm_of(people, list_name)
        if source and source.is_holdout:
            return Viewer(user_id, is_held_out=True)
        if people.accounts[0] == NO_ROW:
            return Viewer(user_id)
        return viewer_with_history(user_id, people.accounts, people.others_parts.get(0, ()), rules, self.ranker)

    def sharing_histories(self, query: Query, list_names: Sequence[str]) -> AbstractContextManager[None]:
        """Within it, these lists of the query's users share one read of each history. Its owners must be rows.

        `make` gives the same lists as it would outside, as long as the model does not change meanwhile. A list that
        differs by market shares nothing.
        """
        model = self.model
        if len(list_names) < 2 or not self.ranker.repays_sharing(len(query.owners)):
            return nullcontext()
        every = [rules_of(model.settings.lists, name, "user") for name in list_names]
        requests = [query.request(rules, model) for rules in every if not rules.match]
        return self.ranker.sharing(model.aliases.accounts(np.asarray(query.owners)), requests)

    def with_ids(
        self, query: Query, ranked: Ranked, decimals: int | None = None
    ) -> Iterator[tuple[list[str], list[float]]]:
        """Each list's ids and scores. Ids in `among` that the model has not met are added, if the rules allow them."""
        for place, (listed, scores) in enumerate(lists_of_ids(ranked.top, self.model, decimals, ranked.unmet_ids)):
            items = listed
            if query.among:
                source = ranked.sources[place]
                filters = partial(self._filters_among, query, source, query.owners[place])
                items = self._unranked.added_to(listed, ranked.placements[place]["slot"], query, source, filters)
                scores += (scores[-1:] or [0.0]) * (len(items) - len(scores))
            yield items, scores

    def answer(self, query: Query) -> list[Answer]:
        """The lists as they leave Python: with rounded scores, and with what made each."""
        ranked = self.make(query)
        lists = self.with_ids(query, ranked, SCORE_DECIMALS)
        return [
            Answer(items, scores, each.name, each.model.settings.model.name, 0, each.experiment, each.arm)
            for (items, scores), each in zip(lists, ranked.sources, strict=True)
        ]

    def source_of(self, user_id: str, list_name: str) -> Source | None:
        """The arm that makes this user's list, if there is one."""
        return self._arm_of(self._resolve(Query([user_id], list_name=list_name)), list_name)

    def others_parts(self, accounts: Rows) -> dict[int, list[HistoryPart]]:
        """What other shards have of the histories of those accounts that are merged, by their place in `accounts`."""
        model = self.model
        if not (self._other_shards and model.aliases):
            return {}
        merged = {place: row for place, row in enumerate(accounts.tolist()) if model.aliases.of(row)}
        found = self._other_shards.others_parts(model.user_ids.at(merged.values())) if merged else []
        return {place: parts for place, parts in zip(merged, found, strict=True) if parts}

    def filters(self, request: Request, account: int) -> tuple[Filter, ...]:
        """Every condition that an item must meet for this user: of the request, campaigns and their market."""
        (market,) = self.model.markets.of(np.array([account], np.int32)).tolist()
        checked = self.ranker.checked(request, "trending" if account == NO_ROW else "user")
        return checked.filters + self.eligibility.market_filters(request.rules, market)

    def beside(self, other_shards: OtherShards) -> "Lists":
        """The same shard's lists, made with what these other shards know."""
        lists = copy.copy(self)
        lists._other_shards = other_shards
        lists._joint_trends = JointTrends(self.ranker, other_shards)
        return lists

    def without_hides(self, keeps_shards: bool = True) -> "Lists":
        """Lists that may also hold hidden items, and those that a complete catalogue lacks. They follow the model."""
        view = copy.copy(self.model)
        view.hidden = HiddenItems(view.item_ids, ChangeLog())
        view.settings = view.settings.replace({"catalogue.complete": False})
        return Lists(view, self._challengers, self._other_shards if keeps_shards else None, self.scopes.columns)

    def _resolve(self, query: Query) -> People:
        model = self.model
        accounts = query.owners
        if not isinstance(accounts, np.ndarray):
            accounts = rows_with_history(model, accounts)
        arms = None
        if self.arms.reach(query.list_name):
            arms = np.full(len(accounts), NO_ARM, np.int32)
            arms[accounts != NO_ROW] = self.arms.positions(accounts[accounts != NO_ROW])
        return People(accounts, arms, self.others_parts(accounts))

    def _arm_of(self, one: People, list_name: str) -> Source | None:
        return None if one.arms is None else self.arms.source(int(one.arms[0]), list_name)

    def _groups(self, query: Query, rules: Rules, people: People) -> list[Group]:
        usual = Source(self.ranker, rules, "personal")
        accounts = people.accounts.tolist()
        if people.arms is None and not (people.others_parts or query.items or self._has_newcomers(accounts)):
            return [Group(usual, "known", range(len(accounts)), people.accounts)]
        by_arm = defaultdict(list)
        for place, arm in enumerate([NO_ARM] * len(accounts) if people.arms is None else people.arms.tolist()):
            by_arm[arm].append(place)
        groups: list[Group] = []
        for arm, places in by_arm.items():
            source = self.arms.source(arm, query.list_name) or usual
            groups += self._groups_of_source(source._replace(rules=query.rules or source.rules), query, people, places)
        return groups

    def _has_newcomers(self, accounts: list[int]) -> bool:
        """An account whose events are all recorded for `had`, and not learned, has no history."""
        model = self.model
        return NO_ROW in accounts or bool(model.typed.names and 0 in model.history.users.data["total"][accounts])

    def _groups_of_source(self, source: Source, query: Query, people: People, places: list[int]) -> Iterator[Group]:
        """Someone whose events another model has not had yet is a newcomer there."""
        model = source.model
        users = people.accounts[places].tolist()
        if model is not self.model:
            users = rows_with_history(model, self.model.user_ids.at(users)).tolist()
        has_visit = len(known_rows(model, query.items)) > 0
        by_status: dict[Status, dict[int, int]] = defaultdict(dict)
        for place, user in zip(places, users, strict=True):
            if has_visit or place in people.others_parts:
                by_status["guest"][place] = user
            else:
                is_known = user != NO_ROW and (source.rules.had_types or model.history.users.data["total"][user])
                by_status["known" if is_known else "newcomer"][place] = user
        for status, rows in by_status.items():
            own = self._trending_source(query, source.rules) if status == "newcomer" and not source.arm else source
            yield Group(own, status, list(rows), np.array(list(rows.values()), np.int32))

    def _trending_source(self, query: Query, rules: Rules) -> Source:
        return Source(self._joint_trends.ranker_for(query, rules), rules, "trending")

    def _rank(self, query: Query, people: People, group: Group) -> Ranking:
        """A user's market is always the one that the published model has."""
        if group.source.is_holdout:
            return Ranking.empty(len(group.places), 0)
        ranker = group.source.ranker
        request = query.request(group.source.rules, ranker.model)
        if group.source.arm and ranker.model is not self.model:  # spare items replace those that this model bars
            request = request._replace(spare=request.n)
        markets = self.model.markets.of(people.accounts[group.places]) if request.rules.match else None
        if group.status == "known":
            return ranker.personal(group.users, request, markets)
        if group.status == "newcomer":
            return ranker.trending(request, markets)
        visit = known_rows(ranker.model, query.items)
        request = request.narrowed(*self._same_filters(query))._replace(visit=visit)
        rankings = []
        for number, (place, user) in enumerate(zip(group.places, group.users.tolist(), strict=True)):
            past, dropped, own_request = self._past(ranker.model, user, people, place, request)
            entries = np.concatenate([past, visit << FLAG_BITS])
            lengths = np.array([len(entries)], np.int32)
            market = None if markets is None else markets[number : number + 1]
            rankings.append(ranker.for_guests(lengths, entries, own_request, market, dropped))
        return stacked(rankings)

    def _same_filters(self, query: Query) -> tuple[Filter, ...]:
        """A named list for similar items keeps its `same`, `differ` and `within` in a visit, for the last item."""
        rules = self.model.settings.lists.rules.get(query.list_name)
        visit = known_rows(self.model, query.items)
        if not (rules and rules.name and rules.viewed_fields and "similar" in rules.targets and len(visit)):
            return ()
        check_rules(rules.of_target("similar"), self.model.catalogue.fields)
        return self.eligibility.same_filters(rules, int(visit[-1]))

    def _past(self, model: Model, user: int, people: People, place: int, request: Request) -> tuple[Rows, int, Request]:
        """A guest's entries before the visit, how many earlier events those lack, and the request with impressions."""
        if place in people.others_parts:
            parts = [*people.others_parts[place], history_part(self.model, int(people.accounts[place]))]
            request = request._replace(impressions=joined_impressions(model, parts), typed=joined_typed(model, parts))
            return joined_history(model, parts), 0, request
        if user == NO_ROW:
            return NO_ROWS, 0, request
        users = np.array([user], np.int32)
        _, entries = model.history.read(users)
        dropped = int(model.history.users.data["total"][user]) - len(entries)
        request = request._replace(impressions=model.exposure.impression_counts(users), typed=model.typed.of(user))
        return entries, dropped, request

    def _under_own_rules(
        self, ranking: Ranking, query: Query, people: People, group: Group, unmet_ids: list[str]
    ) -> Ranking:
        """Another model's lists in the published model's rows, without the items that this one bars.

        An item that this one has not met is left out of an arm's list. In a trending list it joins `unmet_ids`.
        """
        request = query.request(group.source.rules, self.model)
        top, placements = ranking
        kept = Ranking.empty(len(group.places), min(request.n + request.spare, top.items.shape[1]))
        for number, account in enumerate(people.accounts[group.places].tolist()):
            position = number % len(top.items)  # newcomers may share one list
            items = top.items[position]
            ids = group.source.model.item_ids.at(items[items != NO_ROW].tolist())
            rows = self.model.item_ids.find(ids)
            is_kept = rows != NO_ROW
            is_kept[is_kept] = self.eligibility.passes(rows[is_kept], self.filters(request, account), query.now)
            for place in () if group.source.arm else np.flatnonzero(rows == NO_ROW).tolist():
                rows[place] = len(self.model.item_ids.texts) + len(unmet_ids)
                is_kept[place] = True
                unmet_ids.append(ids[place])
            places = np.flatnonzero(is_kept)[: kept.placements.shape[1]]
            kept.top.items[number, : len(places)] = rows[places]
            kept.top.scores[number, : len(places)] = top.scores[position, places]
            kept.placements[number, : len(places)] = placements[position, places]
        return kept

    def _filters_among(self, query: Query, source: Source, owner: object) -> tuple[Filter, ...]:
        """Every condition that an item of `among` must meet in this owner's list."""
        account = row_with_history(self.model, owner if isinstance(owner, str) else None)
        return self.filters(query.request(source.rules, self.model), account) + self._same_filters(query)
