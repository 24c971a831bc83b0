import threading

import pytest
from click.testing import CliRunner

from bpr_stream.commands import terminal
from bpr_stream.commands.files import open_files
from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from bpr_stream.events.selection import refuse_if_all_left_out
from bpr_stream.settings import Settings


@pytest.mark.parametrize(
    ("time", "warns"), [("86400", True), ("46095.84", False), ("20260314", False), ("2026-03-14", False)]
)
def test_numbers_that_are_no_unix_times_get_a_warning(tmp_path, capsys, time, warns):
    (path := tmp_path / "clicks.csv").write_text(f"user,item,timestamp\na,b,{time}\n")
    with open_files([path], Settings()):
        assert ("falls in 1970" in capsys.readouterr().err) == warns


def test_a_log_gets_progress_while_the_work_goes_on(monkeypatch):
    written = threading.Event()
    monkeypatch.setattr(terminal, "_FIRST_LINE_SECONDS", 0.01)
    monkeypatch.setattr(terminal, "_NEXT_LINE_SECONDS", 0.01)
    monkeypatch.setattr(terminal.click, "echo", lambda line, err: err and "500 events" in line and written.set())
    with terminal.status_line("Opening") as update:
        update("Reading: 500 events")
        assert written.wait(30)


def test_a_folder_gets_one_line_for_all_its_files(tmp_path, capsys):
    for day in range(3):
        (tmp_path / f"{day}.csv").write_text("user,item\na,b\n")
    with open_files([tmp_path], Settings()) as files:
        assert files.rows == 3
    assert "0.csv and 2 more: user from 'user'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "seen"),
    [("user,item,event\na,b,View\n", "The types seen are 'View'"), ("user,item\na,b\n", "No event has a type")],
)
def test_weights_that_leave_nothing_name_the_types_seen_and_expected(tmp_path, text, seen):
    (path := tmp_path / "clicks.csv").write_text(text)
    words = f"{seen}, but events.weights counts only 'view'"
    with pytest.raises(InputError, match=words):
        CliRunner().invoke(cli, ["evaluate", str(tmp_path), "--set", "events.weights.view=1"], catch_exceptions=False)
    settings = Settings.parse({"events": {"weights": {"view": 1}}})
    with open_files([path], settings) as files, pytest.raises(InputError, match=words):
        refuse_if_all_left_out(files.batches(), settings)


def test_messages_of_other_types_than_the_presets_are_named(tmp_path):
    (path := tmp_path / "ga4.jsonl").write_text('{"event_name": "look", "user_id": "a", "items": [{"item_id": "b"}]}')
    words = "seen are 'look', but the ga4 preset counts only 'select_item'"
    with pytest.raises(InputError, match=words), open_files([path], Settings.parse({"events": {"preset": "ga4"}})):
        pass
