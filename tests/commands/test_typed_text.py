"""Text stays as it was typed, steers no display, and shows no password."""

import json
import subprocess
import sys

import pytest
import redis

from bpr_stream.commands.given_settings import gather

STEERING = "é\x1b[2J\x9b\u202e\U000e0001"


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "bpr_stream", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        *(("model.name", text, text) for text in ["1.10", "2026_01", "0x1F", "1e3", "true", "2026-01-01", "+1", "[1]"]),
        ("model.name", '"1.10"', "1.10"),
        ("kafka.group", "1.10", "1.10"),
        ("kafka.topic", "1.10", "1.10"),
        ("kafka.brokers", "[::1]:9092", ("[::1]:9092",)),
        ("events.item", "items[*].id", ("items[*].id",)),
        ("events.ignore_items", "1.10", ("1.10",)),
        ("events.ignore_items", "[1.10, 2026_01, 007, true]", ("1.10", "2026_01", "007", "true")),
        ("events.ignore_items", """[1.10, "a, \\"1.0\\"", 'b]']""", ("1.10", 'a, "1.0"', "b]")),
        ("events.ignore_items", "[]", ()),
        ("lists.repeats", "true", True),
        ("lists.repeats", "[4.50]", ("4.50",)),
        ("lists.size", "1_000", 1000),
        ("events.weights", "{view = 1.50}", {"view": 1.5}),
    ],
)
def test_a_setting_is_read_by_its_declared_type(key, text, expected):
    variable = "BPR_" + key.upper().replace(".", "__")
    for environment, assignments in ({variable: text}, []), ({}, [f"{key}={text}"]):
        assert gather(None, environment, assignments, {}).settings.value(key) == expected


def test_text_stays_as_typed_in_a_file_too(tmp_path):
    (path := tmp_path / "shop.toml").write_text(
        """
        model.name = 1.10  # it's 1.10
        lists = { size = 1_0, repeats = true, sweep_cpu_share = 5e-1 }
        [events]
        ignore_items = [2026_01, 0x1F, -1.0, "a # 1.0", '''b's\n1.0''']
        weights = { 1 = 0.50, 4.5 = 2 }
        [kafka.options]
        fetch.max.bytes = 1_000_000
        sasl.password = 1.10
        """
    )
    settings = gather(path, {}, [], {}).settings
    assert settings.model.name == "1.10"
    assert (settings.lists.size, settings.lists.repeats, settings.lists.sweep_cpu_share) == (10, True, 0.5)
    assert settings.events.ignore_items == ("2026_01", "0x1F", "-1.0", "a # 1.0", "b's\n1.0")
    assert settings.events.weights == {"1": 0.5, "4.5": 2}
    assert [each.get_secret_value() for each in settings.kafka.options.values()] == ["1000000", "1.10"]


@pytest.mark.parametrize("assignment", ["kafka.options.sasl.password=1.10", "kafka.options={sasl.password = 1.10}"])
def test_a_clients_option_stays_as_typed(assignment):
    options = gather(None, {}, [assignment], {}).settings.kafka.options
    assert options["sasl.password"].get_secret_value() == "1.10"


@pytest.mark.parametrize(
    "arguments",
    [
        ["status", "redis://:s3cret@127.0.0.1:1"],
        ["status", "bpr:s3cret@127.0.0.1:1"],
        ["status", "redis://127.0.0.1:1?db=0&password=s3cret"],
        ["redis://bpr:s3cret@127.0.0.1:1"],
        ["evaluate", "redis://bpr:s3cret'\\ @/x@127.0.0.1:1"],
        ["status", "kafka.options.sasl.password=s3cret"],
        ["status", "--set", "kafka.options.sasl.password", "s3cret"],
        ["status", "--metrics-port", "redis://:s3cret@127.0.0.1:1"],
        ["hide", "sku-9", "redis://:s3cret@127.0.0.1:1"],
        ["explain", "redis://:s3cret@127.0.0.1:1"],
    ],
    ids=" ".join,
)
def test_a_usage_error_shows_no_password(arguments, monkeypatch):
    monkeypatch.setenv("BPR_NO__SUCH", "0")  # so that a command which is let through reaches no server
    done = run(*arguments)
    assert done.returncode
    assert "***" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_recommend_prints_the_same_json_with_escapes(redis_url):
    value = {"items": [STEERING], "scores": [1.0]}
    with redis.Redis.from_url(redis_url) as client:
        client.set("bpr:trending", json.dumps(value, ensure_ascii=False))
    printed = run("recommend", "ann", "--redis", redis_url).stdout
    assert json.loads(printed) == value
    assert printed.removesuffix("\n").isprintable()
    assert "é" in printed


def test_the_report_shows_controls_as_escapes(tmp_path):
    rows = [f"{STEERING}u{k % 23},{STEERING}i{k * k % 101},{1_700_000_000 + k}\n" for k in range(600)]
    (tmp_path / "log.csv").write_text("user,item,timestamp\n" + "".join(rows), "utf-8")
    done = run("evaluate", tmp_path / "log.csv", "--report", tmp_path / "report.html")
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "report.html").read_text("utf-8")
    assert r"é\x1b[2J\x9b\u202e" in page
    assert not set(STEERING) & set(page) - set("é[2J")
