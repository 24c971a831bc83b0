"""Says which lists differed between an experiment's arms, and which were the same for everyone."""

from dataclasses import replace
from typing import NamedTuple

from bpr_stream.model.plans import Plan
from bpr_stream.records import HOLDOUT, Arm
from bpr_stream.settings import Settings

_BY_KIND = {
    "model": "The usual personal recommendations.",
    "popular": "The all-time bestsellers.",
    "trending": "The items that are trending, as a newcomer gets them.",
    HOLDOUT: "No recommendations: every list of theirs was empty.",
}


class ComparedLists(NamedTuple):
    """Sentences for a report. No history of the settings is kept with an experiment, so they go by today's."""

    differed: str
    arms: dict[str, str]  # what each arm's users got
    same: str


def compared_lists(plan: Plan, settings: Settings) -> ComparedLists:
    arms = {arm.name: _list_of(arm, settings) for arm in plan.arms}
    shared = ["the trending list that newcomers get", "similar items"]
    if settings.lists.together:
        shared.append("items bought together")
    if HOLDOUT in arms:
        differed = f"All of a user's own lists differed between {HOLDOUT} and the rest."
        if len(arms) > 2:
            differed += " Among the other arms, only the main list did."
        same = f"These belong to no user, so they differed only where the application hid them: {'; '.join(shared)}."
        return ComparedLists(differed, arms, same)
    named = list(settings.lists.named)
    if named:
        shared.append(f"the named {'list' if len(named) == 1 else 'lists'} {', '.join(named)}")
    same = f"These did not differ, so the experiment says nothing of them: {'; '.join(shared)}."
    return ComparedLists("Only each user's main list differed between the arms.", arms, same)


def _list_of(arm: Arm, settings: Settings) -> str:
    if arm.kind == "list":
        return _named_list(arm.source, settings)
    if arm.source and arm.source != settings.model.name:
        return f"Personal recommendations from another model, {arm.source}."
    return _BY_KIND[arm.kind]


def _named_list(name: str, settings: Settings) -> str:
    lists = settings.lists
    start = f"Personal recommendations under the rules of the named list {name}"
    if name not in lists.named:
        return f"{start}, which the settings no longer have. While it is missing, they get the usual list."
    rules = lists.rules[name].of_target("user")
    main = lists.main.of_target("user")
    if replace(rules, name=main.name, targets=main.targets) == main:
        return f"{start}, which today are the same as the usual list's."
    own = lists.named[name].model_dump(exclude_unset=True, exclude={"targets"})
    return f"{start}, which today has its own {', '.join(own) or 'campaigns'}."
