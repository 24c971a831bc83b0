"""Says which arm of the running experiment each user has, and what makes that arm's lists."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bpr_stream.config.rules import MAIN
from bpr_stream.lists.bestsellers import PopularScorer, TrendingScorer
from bpr_stream.lists.query import Source
from bpr_stream.lists.ranker import Ranker
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.model import Model
from bpr_stream.model.plans import Plan
from bpr_stream.records import HOLDOUT, Arm, Rows


def challenger_names(plan: Plan | None, published: str) -> set[str]:
    """The other models that the plan's arms need."""
    return {arm.source for arm in (plan.arms if plan else ()) if arm.kind == "model"} - {"", published}


def arm_positions(model: Model, users: Rows) -> Rows:
    """The position of each account's arm in the plan, or NO_ARM.

    With shards, a merged person may have joined on another. Their arm is then the hash's, which all can work out.
    """
    plan = model.enrolment.running
    positions = model.enrolment.arms_of(users)
    if plan and model.aliases and model.settings.scale.shards > 1:
        for k in np.flatnonzero(positions == NO_ARM).tolist():
            user = int(users[k])
            if model.aliases.of(user):
                positions[k] = plan.arm_of(model.user_ids.texts[user])
    return positions


class Arms:
    """The running experiment's arms, on one shard."""

    def __init__(self, ranker: Ranker, challengers: Mapping[str, Model]) -> None:
        """`challengers` has the other models that are loaded, by name. It may change."""
        self._ranker = ranker
        self._model = ranker.model
        self._challengers = challengers
        self._challengers_rankers: dict[str, Ranker] = {}
        self._bestsellers = {
            "popular": Ranker(self._model, PopularScorer(ranker)),
            "trending": Ranker(self._model, TrendingScorer(ranker)),
        }

    def reach(self, list_name: str) -> bool:
        """Whether some arm makes that list. A holdout empties every list, and other arms make only the main one."""
        plan = self._model.enrolment.running
        return plan is not None and (list_name == MAIN or any(arm.kind == HOLDOUT for arm in plan.arms))

    def positions(self, users: Rows) -> Rows:
        return arm_positions(self._model, users)

    def sources(self, list_name: str = MAIN) -> dict[int, Source]:
        """The arms that make that list and can be served, by position. The others' users get the usual list."""
        plan = self._model.enrolment.running
        sources = {position: self.source(position, list_name) for position in range(len(plan.arms) if plan else 0)}
        return {position: source for position, source in sources.items() if source}

    def source(self, position: int, list_name: str = MAIN) -> Source | None:
        plan = self._model.enrolment.running
        if position == NO_ARM or not plan:
            return None
        arm = plan.arms[position]
        lists = self._model.settings.lists
        if arm.kind == HOLDOUT:
            own = lists.rules.get(list_name, lists.main)  # `explain` takes a list that has left the settings
            return Source(self._ranker, own.of_target("user"), arm.kind, plan.name, arm.name)
        ranker = self._ranker_of(arm)
        rules = lists.rules.get(arm.source) if arm.kind == "list" else lists.main
        if not (list_name == MAIN and ranker and rules and "user" in rules.targets):
            return None
        if arm.kind in self._bestsellers:  # these two rules would change the order that the arm stands for
            rules = replace(rules.of_target("user"), novelty=0.0, explore=0)
            return Source(ranker, rules, arm.kind, plan.name, arm.name)
        return Source(ranker, rules.of_target("user"), "personal", plan.name, arm.name)

    def _ranker_of(self, arm: Arm) -> Ranker | None:
        if arm.kind != "model" or arm.source in ("", self._model.settings.model.name):
            return self._bestsellers.get(arm.kind, self._ranker)
        model = self._challengers.get(arm.source)
        ranker = self._challengers_rankers.get(arm.source)
        if model and not (ranker and ranker.model is model):
            ranker = Ranker(model)
            self._challengers_rankers[arm.source] = ranker
        return ranker if model else None
