"""How stored settings change, with no Redis."""

import itertools
from typing import get_args

import pytest
from hypothesis import given as for_any
from hypothesis import strategies as st

from bpr_stream.errors import SettingsError
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.record import KEPT_CHANGES, Record
from bpr_stream.store.config.records import Records
from bpr_stream.store.config.values import is_stored, stored_values, with_values, without

RULES = {"lists": {"size": 5, "where": {"in_stock": True}, "named": {"home": {"size": 3, "novelty": 0.5}}}}
KEYS = ["lists.size", "lists.explore", "campaigns.a", "campaigns.b"]


def started(record, file=None, flags=(), role="train"):
    given = Given.parse(file or {}, flags)
    return record.changed(record.values_after_start(role, given), role, 1).with_start(role, given, 1)


def applied(record, values):
    return record.changed(record.values | values, "config apply", 1)


@pytest.fixture
def record():
    return started(Record.new(0), RULES | {"events": {"weights": {"view": 1, "order.paid": 3}}})


def test_a_restart_does_not_undo_a_change_even_after_a_start_with_no_file(record):
    changed = applied(record, {"lists.size": 7})
    assert started(started(changed), RULES).values == changed.values


def test_an_edited_file_changes_only_the_edited_keys(record):
    changed = applied(record, {"lists.size": 7, "lists.named.sale": {}})
    edited = {"lists": RULES["lists"] | {"where": {"brand": "x"}}}
    assert started(changed, edited).values == changed.values | {"lists.where": {"brand": "x"}}


def test_a_key_that_left_its_section_returns_to_the_default_and_a_section_that_left_is_inherited(record):
    assert started(record, {"lists": {"size": 5}}).values == {
        "lists.size": 5,
        "events.weights": {"view": 1, "order.paid": 3},
    }


@pytest.mark.parametrize(
    ("key", "value", "changed"),
    [
        ("lists.size", 9, {"lists.size": 9}),
        ("lists.where.brand", "x", {"lists.where": {"in_stock": True, "brand": "x"}}),
        ("lists.where", {}, {"lists.where": {}}),
        ("lists.named.home.size", 4, {"lists.named.home": {"size": 4, "novelty": 0.5}}),
        ("events.weights.order.paid", 5, {"events.weights": {"view": 1, "order.paid": 5}}),
    ],
)
def test_a_flag_replaces_only_what_it_names(record, key, value, changed):
    assert started(record, flags=[(key, value)]).values == record.values | changed
    assert stored_values(Given.parse({}, [(key, value)]).over(record.values)) == record.values | changed


def test_a_flag_on_a_part_of_a_files_value_holds_when_the_file_is_edited(record):
    flags = [("lists.where.brand", "x")]
    edited = started(started(record, RULES, flags), {"lists": {"where": {"on_sale": True}}}, flags)
    assert edited.values["lists.where"] == {"on_sale": True, "brand": "x"}


def test_roles_remember_their_own_starts(record):
    by_reader = started(record, {"lists": {"size": 6}}, role="publish")
    assert started(by_reader, RULES).values == record.values | {"lists.size": 6}


def test_no_secret_or_address_is_among_the_values():
    secret = "hunter2"
    file = {
        "kafka": {"brokers": secret, "topic": "clicks", "group": secret, "options": {"sasl.password": secret}},
        "redis": {"url": f"redis://:{secret}@host", "prefix": secret},
        "registry": {"url": f"https://a:{secret}@host", "options": {"basic.auth.user.info": secret}},
        "serve": {"token": secret},
        "model": {"name": secret},
    }
    assert Given.parse(file).values == {"kafka.topic": ["clicks"]}


def test_no_stored_setting_can_be_a_secret():
    for section, field in Settings.model_fields.items():
        table = (get_args(field.annotation) or [field.annotation])[-1]  # campaigns are tables by name
        for name, setting in table.model_fields.items():
            assert not (is_stored(f"{section}.{name}") and "Secret" in str(setting.annotation))


def test_values_come_back_as_they_were_given_and_a_default_stays_unset():
    file = RULES | {"events": {"preset": "segment", "ignore_periods": [[1773478800, 1773489600]]}}
    settings = Settings.parse(file)
    assert with_values(Settings(), stored_values(settings)) == settings
    assert not with_values(Settings(), stored_values(settings)).is_explicit("events.user")


@pytest.mark.parametrize("key", ["lists.named.home.size.x", "lists.where.colour", "limits.max_users"])
def test_removing_what_is_not_there_changes_nothing(record, key):
    assert without(record.values, [key]) == record.values


def test_true_is_not_one(record):
    assert applied(record, {"lists.where": {"in_stock": 1}}).version == record.version + 1


@for_any(st.lists(st.dictionaries(st.sampled_from(KEYS), st.integers(1, 3)), max_size=8))
def test_each_undo_goes_one_change_further_back_but_never_before_the_first(steps):
    record = started(Records(), RULES)
    past = []
    clock = itertools.count(2)
    for values in steps:
        after = record.changed(values, "config apply", next(clock))
        past += [record] if after != record else []
        record = after
    assert [change.version for change in record.history] == [each.version for each in (*past, record)]
    for earlier, later in reversed(list(itertools.pairwise([*past, record]))):
        values, undone = record.before_last_change()
        record = record.changed(values, "config undo", next(clock), undone)
        assert (record.values, record.history[-1].undoes) == (earlier.values, later.version)
    with pytest.raises(SettingsError, match="no change to undo"):
        record.before_last_change()


def test_the_history_is_bounded(record):
    for size in range(100):
        record = applied(record, {"lists.size": 10 + size})
    assert [change.version for change in record.history] == list(range(102 - KEPT_CHANGES, 102))


def test_of_two_copies_the_later_counts_whatever_the_clocks_say(record):
    later = record.changed({}, "config apply", now=-100)
    assert record.joined(later, 2) == later.joined(record, 2) == later


def test_a_record_that_began_in_an_emptied_redis_gains_the_lost_values(record):
    fresh = started(Record.new(5), flags=[("lists.size", 8)])
    joined = record.joined(fresh, 6)
    assert (joined.id, joined.values) == (record.id, record.values | {"lists.size": 8})
    assert fresh.joined(joined, 7) == joined
