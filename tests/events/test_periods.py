"""`events.ignore_periods`, as a setting and in each reader of events."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

from bpr_stream import Recommender
from bpr_stream.commands.given_settings import gather
from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError, SettingsError
from bpr_stream.events.mapper import Mapper
from bpr_stream.events.periods import IgnoredPeriods
from bpr_stream.files.event_files import EventFiles
from bpr_stream.records import ControlOp, Record
from bpr_stream.settings import Settings
from tests.support.models import state_bytes

NINE, NOON = 1_773_478_800, 1_773_489_600
PERIODS = (("2026-03-14T09:00:00Z", "2026-03-14T12:00:00Z"),)
IGNORING = {"events": {"ignore_periods": PERIODS}}
ROWS = [("ann", "early", NINE - 1), ("bob", "first", NINE), ("cy", "last", NOON - 1), ("ann", "late", NOON)]


@pytest.fixture
def table():
    return pd.DataFrame(ROWS[::-1], columns=["user", "item", "timestamp"])


@pytest.mark.parametrize(
    "text",
    [
        "[[2026-03-14T09:00:00Z, 2026-03-14T13:00:00+01:00]]",
        "[[2026-03-14 09:00:00, 2026-03-14 12:00:00]]",
        '[["2026-03-14T09:00", "14 Mar 2026 12:00 UTC"]]',
        "[[1773478800, 1773489600000]]",
        "[[1_773_478_800, 1773489600.0]]",
    ],
)
def test_a_file_a_flag_and_a_variable_take_each_form(text, tmp_path):
    (config := tmp_path / "settings.toml").write_text(f"[events]\nignore_periods = {text}\n")
    for given in (
        gather(config, {}, [], {}),
        gather(None, {}, [f"events.ignore_periods={text}"], {}),
        gather(None, {"BPR_EVENTS__IGNORE_PERIODS": text}, [], {}),
    ):
        assert given.settings.replace({"model.seed": 1}).events.ignore_periods == PERIODS


@pytest.mark.parametrize(
    ("periods", "cause"),
    [
        ([[NOON, NINE]], "must end after it starts"),
        ([[NINE, "2026-03-14T09:00:00Z"]], "must end after it starts"),
        ([NINE, NOON], "give pairs"),
        ([[NINE]], "give pairs"),
        ("yesterday", "give pairs"),
        ([["dawn", NOON]], "neither ISO 8601 nor Unix time"),
        ([[True, NOON]], "neither ISO 8601 nor Unix time"),
        ([[NINE, "9999-12-31T23:00:00-05:00"]], "years 1 to 9999"),
    ],
)
def test_a_bad_period_is_refused(periods, cause):
    with pytest.raises(SettingsError, match=f"events.ignore_periods .*{cause}"):
        Settings.parse({"events": {"ignore_periods": periods}})


def test_messages_go_by_their_own_time_or_else_their_records():
    messages = [(0, {"user": user, "item": item, "timestamp": at}) for user, item, at in ROWS]
    messages += [(NINE, {"user": "u", "item": "timeless"}), (NINE, {"user": "u", "item": "own", "timestamp": NOON})]
    messages += [(at, {"user": "u", "item": f"shown{at}", "event": "view"}) for at in (NINE, NOON)]
    settings = Settings.parse(IGNORING).replace({"events.impressions": "view"})
    mapped = Mapper(settings).map([Record(1000 * at, 0, 0, json.dumps(each).encode()) for at, each in messages])
    assert (mapped.events.items, mapped.shown.items) == (["early", "late", "own"], [f"shown{NOON}"])
    assert mapped.ignored_reasons == {"ignored_period": 4}


def test_merges_are_ignored_in_both_topics_but_erasures_and_hides_are_not():
    settings = Settings.parse(IGNORING).replace({"events.preset": "segment", "events.merge_identities": True})
    messages = [{"type": "identify", "userId": "u", "anonymousId": f"a{at}", "timestamp": at} for at in (NINE, NOON)]
    mapped = Mapper(settings).map([Record(1000 * NOON, 0, 0, json.dumps(each).encode()) for each in messages])
    assert [op.alias for _, op in mapped.merges] == [f"a{NOON}"]
    assert mapped.ignored_reasons["ignored_period"] == 1
    ops = [ControlOp(action, "u", "a", NINE * 10**6) for action in ("merge", "erase", "hide")]
    ops.append(ControlOp("merge", "u", "a", NOON * 10**6))
    assert IgnoredPeriods(settings).without_merges(ops) == ops[1:]


def test_files_leave_them_out_and_need_times(table, tmp_path):
    path, settings = tmp_path / "events.csv", Settings.parse(IGNORING)
    table.to_csv(path, index=False)
    with EventFiles([path], settings) as files:
        assert [batch.items for batch in files.batches()] == [["early", "late"]]
        assert (files.rows, files.ignored, files.in_periods) == (2, 2, 2)
    with pytest.raises(InputError, match="All 4 events fall within"):
        EventFiles([path], settings.replace({"events.ignore_periods": [[1, NOON + 1]]}))
    table[["user", "item"]].to_csv(path, index=False)
    with pytest.raises(InputError, match=r"has no times, so events\.ignore_periods"):
        EventFiles([path], settings)


def test_a_table_leaves_them_out_also_after_save_and_load(table, tmp_path):
    Recommender(IGNORING).save(tmp_path / "model.bpr")
    loaded, clean = Recommender.load(tmp_path / "model.bpr"), Recommender()
    loaded.learn(table)
    loaded.learn(table[1:3])
    clean.learn(["ann", "ann"], ["early", "late"])
    assert state_bytes(loaded) == state_bytes(clean)
    with pytest.warns(UserWarning, match="The table has no times"):
        loaded.learn(table[["user", "item"]])


def test_a_backfill_counts_them_and_a_backup_keeps_the_setting(table, tmp_path, redis_url):
    events, backup = str(tmp_path / "events.csv"), str(tmp_path / "model.bpr")
    table.to_csv(events, index=False)
    flags = ["--redis", redis_url, "--set", f"events.ignore_periods=[[{NINE}, {NOON}]]"]
    output = CliRunner().invoke(cli, ["backfill", events, *flags], catch_exceptions=False).output
    assert "ignored_period: 2." in output
    assert "2 events of 1 users on 2 items (2 ignored" in output
    CliRunner().invoke(cli, ["backup", backup, *flags], catch_exceptions=False)
    assert Recommender.load(backup).settings.events.ignore_periods == PERIODS
