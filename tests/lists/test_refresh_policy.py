import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.records import NO_ROW

USERS = 6000


class Site:
    """Every user has had one event, and has a list that the policy knows."""

    def __init__(self, **lists):
        self.recommender = Recommender({"events": {"weights": {"view": 1, "dislike": -1}}, "lists": lists})
        self.policy = RefreshPolicy(self.model)
        self.learn([f"u{k}" for k in range(USERS)], [f"i{k % 50}" for k in range(USERS)])

    @property
    def model(self):
        return self.recommender._model

    def learn(self, users, items, type_="view"):
        self.recommender.learn(users, items, [type_] * len(users))
        self.policy.note_events(self.model.user_ids.find(users), self.model.clock - np.arange(len(users))[::-1])
        self.policy.note_change()

    def giving_way(self, *trending):
        users = self.policy.choose(2 * USERS)
        gives_way = self.policy.give_way(users, self.model.settings.lists.main, self.model.item_ids.find(trending))
        return set(self.model.user_ids.at(users[gives_way].tolist()))


def test_each_stale_list_is_chosen_once_and_then_none():
    site = Site()
    assert sorted(site.policy.choose(2 * USERS).tolist()) == list(range(USERS - 1))  # the last one is fresh
    assert not len(site.policy.choose(32))
    site.policy.note_change()
    assert len(site.policy.choose(2 * USERS)) == USERS


def test_the_users_who_come_often_are_refreshed_first():
    site = Site()
    regulars = [f"u{k}" for k in range(0, 20 * 33, 33)]
    site.learn(regulars * 30, ["i1"] * 600)
    site.policy.choose(2 * USERS)
    site.learn(["other"] * 300, ["i1"] * 300)
    assert set(regulars) <= set(site.model.user_ids.at(site.policy.choose(64).tolist()))


def test_an_old_key_gives_way_unless_trending_would_break_a_promise():
    site = Site()
    site.learn(["u0"], ["i30"], "dislike")
    site.learn(["other"] * 1500, ["i1"] * 1500)
    site.learn(["u3"], ["i40"])
    kept = {"u0", "u3", *(f"u{k}" for k in range(USERS) if k % 50 in (1, 2))}
    assert site.giving_way("i1", "i2") == {f"u{k}" for k in range(USERS)} - kept


@pytest.mark.parametrize("lists", [{"fatigue": {"after": 2}}, {"explore": 1}, {"had": "only"}])
def test_no_key_gives_way_under_a_rule_that_trending_lacks(lists):
    assert not Site(**lists).giving_way("i1")


def test_no_key_gives_way_to_a_missing_trending_list_or_before_this_policy_has_written_it():
    assert not Site().giving_way()
    site = Site()
    site.policy = RefreshPolicy(site.model)
    site.learn(["other"] * 1500, ["i1"] * 1500)
    assert not site.giving_way("i1")
    site.learn(["other"] * 1500, ["i1"] * 1500)
    assert site.giving_way("i1")


@pytest.mark.parametrize(("from_own", "from_trending", "rises"), [(1, 9, True), (9, 1, False)])
def test_the_age_limit_follows_which_of_the_two_lists_is_nearer_to_a_fresh_one(from_own, from_trending, rises):
    site = Site()
    policy = site.policy
    fresh = np.arange(10, dtype=np.int32)
    everyone = np.arange(USERS, dtype=np.int32)
    policy.note_items(everyone, np.tile(np.where(fresh < from_own, NO_ROW, fresh), (USERS, 1)))
    users = policy.choose(USERS)
    before = policy.age_limit
    policy.compare(users, np.tile(fresh, (len(users), 1)), fresh[from_trending:])
    assert (policy.age_limit > before) == rises


def test_lists_are_ranked_for_the_usual_wait_until_the_next_event():
    site = Site()
    assert site.policy.session == 1
    site.learn([f"u{k}" for k in range(31)] * 150, ["i1"] * 31 * 150)  # 30 events lie between two of one user's
    assert site.policy.session == pytest.approx(0.5, abs=0.01)
