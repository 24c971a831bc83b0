import csv
import gzip
import html
import json
import re
from datetime import UTC, datetime
from html.parser import HTMLParser

import duckdb
import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from tests.support.models import stream

HOSTILE = '<img src=x onerror="alert(1)">&[bold]'
EVENTS = [
    (f"00{user}", item + HOSTILE, 1_773_500_000 + 60 * k)
    for k, (user, item) in enumerate(zip(*stream(900), strict=True))
]


def evaluate(*arguments):
    return CliRunner().invoke(cli, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def write(path, rows, opener=open, encoding="utf-8", **dialect):
    with opener(path, "wt", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture
def clean(tmp_path):
    return write(tmp_path / "clean.csv", [("user", "item", "timestamp"), *EVENTS])


def test_every_form_of_the_same_events_gives_the_same_json(tmp_path, clean):
    dated = [(user, item, f"{datetime.fromtimestamp(time, UTC):%m/%d/%Y %H:%M:%S}") for user, item, time in EVENTS]
    header = ("Customer ID", "SKU", "Created At")
    sheet = [("Sales export",), (), header, *dated[::-1]]
    lines = tmp_path / "events.jsonl"
    lines.write_text("\n".join(json.dumps({"userId": u, "product_id": i, "ts": t * 1000}) for u, i, t in EVENTS))
    duckdb.read_json(str(lines)).write_parquet(str(tmp_path / "events.parquet"))
    forms = [
        [write(tmp_path / "sheet.csv", sheet, encoding="utf-8-sig", delimiter=";")],
        [write(tmp_path / "bare.tsv.gz", EVENTS, gzip.open, delimiter="\t")]
        + [f"--set=events.{role}={k + 1}" for k, role in enumerate(["user", "item", "timestamp"])],
        [write(tmp_path / f"part{k}.csv", [header, *EVENTS[k::2]]) for k in (1, 0)],
        [lines],
        [tmp_path / "events.parquet"],
    ]
    expected = evaluate(clean, "--json").stdout
    assert [evaluate(*form, "--json").stdout for form in forms] == [expected] * len(forms)
    summary = json.loads(expected)
    assert [summary[key] for key in ("events", "users", "ignored", "rejected", "reasons")] == [900, 40, 0, 0, {}]
    assert list(summary["methods"]) == ["bpr-stream", "popular", "trending", "item-knn"]
    figures = "recall@10", "ndcg@10", "coverage", "top_1_percent_share"
    assert all(0 < method[key] <= 1 for method in summary["methods"].values() for key in figures)


def test_rejected_and_ignored_rows_are_counted_and_shown(tmp_path):
    path = write(tmp_path / "log.csv", [("user", "item", "timestamp"), ("", "x", 1), ("bot", "x", 1), *EVENTS])
    result = evaluate(path, "--json", "--set", "events.ignore_users=bot")
    summary = json.loads(result.stdout)
    assert (summary["events"], summary["ignored"], summary["reasons"]) == (900, 1, {"missing_user": 1})
    assert "line 2" in result.stderr


def test_the_report_stands_alone_and_ids_stay_text(tmp_path, clean):
    result = evaluate(clean, "--report", tmp_path / "report.html")
    page, tags, texts = HTMLParser(), [], []
    page.handle_starttag, page.handle_data = lambda tag, attributes: tags.append((tag, dict(attributes))), texts.append
    page.feed((tmp_path / "report.html").read_text("utf-8"))
    assert not [
        tag for tag, attributes in tags if tag in ("script", "img", "link") or {"src", "href"} & set(attributes)
    ]
    assert [tag for tag, _ in tags].count("polyline") == 4
    assert any(text.endswith(HOSTILE) for text in texts)
    verdict, lead = result.stdout.splitlines()[-2:]
    assert {verdict, lead} <= set(texts)
    assert lead.startswith("Against a bestseller list")


def test_the_table_and_the_report_give_each_methods_share_of_slots_to_the_top_items(tmp_path, clean):
    methods = json.loads(evaluate(clean, "--json").stdout)["methods"]
    table = evaluate(clean, "--report", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text("utf-8")
    for name, method in methods.items():
        share = method["top_1_percent_share"]
        assert re.search(rf"^ {name} .*\) +{100 * share:.0f} $", table, re.MULTILINE)
        assert (
            f"<td>{share:.1%}</td>"
            in re.search(rf">{name}</bdi></th>.*?</tr>", page.partition("Further measures")[2], re.DOTALL)[0]
        )


def test_a_report_that_cannot_be_written_is_refused_before_the_replay(tmp_path, clean):
    with pytest.raises(InputError, match="would overwrite"):
        evaluate(clean, "--report", clean)
    with pytest.raises(InputError, match="Cannot write"):
        evaluate(clean, "--report", tmp_path / "absent" / "report.html")


@pytest.mark.long
def test_each_type_of_event_is_scored_and_each_baseline_explained(tmp_path):
    """Everyone buys the one item that they have just viewed, which a list with repeats finds."""
    views = [(f"u{k}", f"i{k}", "view [bold]") for k in range(200)]
    rows = [row for user, item, name in views for row in [(user, item, name), (user, item, "buy")]]
    arguments = write(tmp_path / "log.csv", [("user", "item", "event"), *rows]), "--set=lists.repeats=true"
    summary = json.loads(evaluate(*arguments, "--json").stdout)
    assert summary["trials_by_event_type"] == {"buy": 160, "view [bold]": 160}
    assert summary["methods"]["own-items"]["by_event_type"] == {"buy": 1, "view [bold]": 0}
    for method in summary["methods"].values():
        assert sum(method["by_event_type"].values()) / 2 == pytest.approx(method["recall@10"], abs=1e-4)
    assert list(summary["baselines"]) == list(summary["methods"])[1:]

    table = evaluate(*arguments, "--report", tmp_path / "report.html").stdout
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert re.search(r"^ buy +160 .* 100\.0 $\n view \[bold\] +160 .* 0\.0 $", table, re.MULTILINE)
    assert "<bdi>view [bold]</bdi>" in page
    assert all(f"{name}: {line}" in table and line in page for name, line in summary["baselines"].items())
