"""`export-lists`, on a real Redis and beside the lists that real readers publish."""

import csv
import json
import signal
import time
import tomllib
import weakref
from itertools import groupby

import pyarrow.parquet
import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from bpr_stream.files.csv_cells import csv_cell
from bpr_stream.records import ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store.stored_model import StoredModel
from tests.support.models import KINDS, stream
from tests.support.processes import Process
from tests.support.published import learn, stock
from tests.support.shop import COUNTRIES, catalogue
from tests.support.stored import Stored, erase

ENDINGS = [".parquet", ".csv", ".jsonl"]
COLUMNS = ["user", "rank", "item", "score"]
USERS = {f"u{number}" for number in range(40)}
CONFIG = """
[lists]
size = 8
where = { in_stock = true }
max_per = { family = 1 }
match = { countries = "country" }
[lists.named.again]
had = "only"
size = 30
[lists.named.alike]
for = "similar"
[lists.named.none]
where = { price = { min = 1000 } }
[lists.named.typo]
where = { colour = "red" }
"""
CHANGED = [
    *("007", "1E5", "1 e-5", "2.50", "1,000", "123456789012", "5%", "$5", "(5)", "1 1/2", " 5", "5 ", "٣"),
    *("2026-03-14", "3/4", "1-2", "MAR-1", "SEPT2", "Sat 14 March 2026", "12:30", "1 p", "5pm", "2026-03-14T12:00:00Z"),
    *(
        "=cmd|' /C calc'!A0",
        "+1",
        "-1",
        "-a",
        "@SUM(A1)",
        "\t=1",
        "\r=1",
        "\uff1d1",
        "#N/A",
        "TRUE",
        "false",
        "'quoted",
    ),
]
KEPT = [
    *("ann", "sku-9", "0", "17850", "12345678901", "85123A", "22E", "E5", "B00E5", "may", "marmite2", "é", "a=b"),
    *("550e8400-e29b-41d4-a716-446655440000", "ann@example.com", "/shop/mugs/9", "NULL", "a\0b", "😀", "%s", "\\"),
]
QUOTED = ["a,b", 'a "b"', "a\nb", "a;=1+1", "a\t=1+1"]


def rows_in(path):
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
        assert [(each.name, str(each.type)) for each in table.schema] == [
            *zip(COLUMNS, ["string", "int32", "string", "double"], strict=True)
        ]
        return [tuple(row.values()) for row in table.to_pylist()]
    with path.open(newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            return [tuple(row[name] for name in COLUMNS) for row in map(json.loads, file)]
        header, *rows = csv.reader(file)
    assert header == COLUMNS
    return [(u.removeprefix("'"), int(rank), i.removeprefix("'"), float(score)) for u, rank, i, score in rows]


def lists_in(path):
    lists = {}
    for user, rows in groupby(rows_in(path), lambda row: row[0]):
        _, ranks, items, scores = map(list, zip(*rows, strict=True))
        assert user not in lists
        assert ranks == [*range(1, len(ranks) + 1)]
        lists[user] = items, scores
    return lists


def published(shards, users, name=""):
    """What new readers write for these users, once they have nothing left to do."""
    client, keys, registries = shards[0].client, shards[0].keys, [CollectorRegistry() for _ in shards]
    for number, (stored, registry) in enumerate(zip(shards, registries, strict=True)):
        stored.commit()
        reader = Reader(stored.settings, client, ReaderMetrics(registry), shard=number)
        reader.step()
        while registry.get_sample_value("bpr_publish_queue_users"):
            reader.step()
        reader.finish()
    values = {user: json.loads(client.get(keys.user(user, name))) for user in users}
    return {user: (value["items"], value["scores"]) for user, value in values.items() if value["items"]}


@pytest.fixture
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("config") / "shop.toml").write_text(CONFIG)
    return path


@pytest.fixture
def export(redis_url, tmp_path):
    def run(name, *arguments):
        command = ["export-lists", str(tmp_path / name), "--redis", redis_url, *map(str, arguments)]
        run.result = CliRunner().invoke(cli, command, catch_exceptions=False)
        return lists_in(tmp_path / name)

    return run


def shop(url, config, kind="context", shards=1, shard=0):
    """Each shard has its own users, and meets the items in its own order."""
    stored = Stored(
        url, tomllib.loads(config.read_text()) | {"model": {"kind": kind}, "scale": {"shards": shards}}, shard=shard
    )
    stock(stored, catalogue(120)[:: 1 - 2 * shard])
    events = [pair for pair in zip(*stream(1500), strict=True) if int(pair[0][1:]) % shards == shard]
    users, items = map(list, zip(*events, strict=True))
    learn(stored, users, items, [[*COUNTRIES, None][int(user[1:]) % 4] for user in users])
    stored.commit()
    return stored


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.long
def test_every_format_has_the_lists_that_a_reader_writes(redis_url, config, export, kind, monkeypatch):
    monkeypatch.setattr("bpr_stream.commands.export_lists._BATCH_USERS", 16)
    stored = shop(redis_url, config, kind)
    stored.apply(ControlOp("merge", "u1", "u2"), ControlOp("hide", "i0"), ControlOp("merge", "new", "unmet"))
    erase(stored, "u3")
    learn(stored, ["late"], ["i5"])
    before = {key: stored.client.dump(key) for key in stored.client.scan_iter()}
    found = [export(f"lists{ending}", "--config", config) for ending in ENDINGS]
    assert export.result.stdout.startswith("Wrote 312 rows for 39 users to ")
    again = [export(f"again{ending}", "--config", config, "--list", "again") for ending in ENDINGS]
    assert {key: stored.client.dump(key) for key in stored.client.scan_iter()} == before

    users = USERS - {"u2", "u3"} | {"late"}
    assert found == [published([stored], users)] * 3
    assert again == [published([stored], users, "again")] * 3
    assert len({len(items) for items, _ in again[0].values()}) > 3
    assert not any("i0" in items for items, _ in found[0].values())


def test_users_whose_lists_have_expired_get_one(redis_url, export):
    stored = Stored(redis_url)
    stored.commit()
    stored.feed(*stream(1500), consumed_at=1)
    assert export("lists.csv").keys() == USERS


@pytest.mark.parametrize("kind", KINDS)
def test_shards_list_each_person_once_with_their_joined_history(redis_url, config, export, kind):
    shards = [shop(redis_url, config, kind, 2, number) for number in range(2)]
    for stored in shards:
        stored.apply(
            *(ControlOp("merge", *pair) for pair in [("u0", "u1"), ("u2", "u4"), ("ann\0", "u5"), ("u7", "u8")])
        )
    shards[1].feed(
        ["u1", "u10"], ["i9", "i9"], int(time.time()) + 60
    )  # u10 has moved, as added partitions make users do
    erase(shards[1], "u7")  # shard 0 lags behind
    found = export("lists.parquet", "--config", config)
    users = USERS - {"u1", "u4", "u5", "u7", "u8"} | {"ann\0"}
    assert found.keys() == users
    assert found == published(shards, users)
    had = {item for user, item in zip(*stream(1500), strict=True) if user in ("u0", "u1")}
    assert had.isdisjoint(found["u0"][0])


def test_one_shard_is_in_memory_at_a_time_and_an_erasure_between_the_passes_counts(
    redis_url, config, export, monkeypatch
):
    shards, load, models = [shop(redis_url, config, "mf", 2, number) for number in range(2)], StoredModel.load, []

    def watched_load(*arguments):
        if len(models) == 2:
            erase(shards[0], "u2")
        replica = load(*arguments)
        assert not any(earlier() for earlier in models)
        models.append(weakref.ref(replica.model))
        return replica

    monkeypatch.setattr(StoredModel, "load", watched_load)
    assert export("lists.jsonl").keys() == USERS - {"u2"}
    assert len(models) == 4


def test_a_missing_shard_is_reported(redis_url, config, export):
    shop(redis_url, config, "mf", shards=2).commit()
    assert len(export("lists.csv", "--set", "lists.repeats=true")) == 20
    assert "Warning: Redis holds no shard 1 yet" in export.result.stderr


@pytest.mark.parametrize("ending", ENDINGS)
def test_ids_come_back_exactly(redis_url, export, ending):
    ids, stored = [*CHANGED, *KEPT, *QUOTED, "x" * 256], Stored(redis_url)
    stored.learn(ids, ids)
    stored.commit()
    found = export(f"[lists]*'{ending}", "--set", "lists.size=10000", "--set", 'events.keep_ids=["NULL", "#N/A"]')
    assert {user: {user, *items} for user, (items, _) in found.items()} == {user: set(ids) for user in ids}


def test_only_an_id_that_a_spreadsheet_would_change_is_marked():
    assert [id_ for id_ in CHANGED if not csv_cell(id_).removeprefix('"').startswith("'")] == []
    assert list(map(csv_cell, KEPT)) == KEPT
    assert [cell[0] + cell[1] + cell[-1] for cell in map(csv_cell, QUOTED)] == ['"a"'] * len(QUOTED)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_file_with_no_lists_still_has_its_columns(redis_url, config, export, ending):
    Stored(redis_url).commit()
    assert export(f"lists{ending}") == {}
    shop(redis_url, config)
    assert export(f"lists{ending}", "--config", config, "--list", "none") == {}
    assert "No item is left for 40 more." in export.result.stdout


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("lists.xlsx", [], "names no format. Choose from .parquet, .csv, .jsonl"),
        ("absent/lists.csv", [], "Cannot write .*absent/lists.csv: No such file"),
        ("lists.csv", ["--list", "new"], "no list 'new' under lists.named. The settings have again, alike"),
        ("lists.csv", ["--list", "alike"], "has no lists for users"),
        ("lists.csv", ["--list", "typo"], "'colour', which no item has"),
        ("lists.csv", ["--prefix", "other"], "holds no model 'default' under the prefix 'other'"),
    ],
)
def test_an_error_leaves_the_earlier_file(redis_url, config, export, tmp_path, name, arguments, message):
    shop(redis_url, config, "mf")
    (earlier := tmp_path / "lists.csv").write_text("earlier")
    with pytest.raises(BprError, match=message):
        export(name, "--config", config, *arguments)
    assert ([*tmp_path.iterdir()], earlier.read_text()) == ([earlier], "earlier")


@pytest.mark.long
def test_an_export_shows_progress_and_leaves_nothing_when_it_is_stopped(redis_url, tmp_path):
    stored = Stored(redis_url, {"model": {"kind": "mf"}})
    stored.learn(*stream(60_000, users=40_000, items=4000))
    stored.commit()
    arguments = "export-lists", tmp_path / "lists.parquet", "--redis", redis_url, "--set", "lists.size=4000"
    with Process(*arguments, env={"TMPDIR": tmp_path}) as process:
        process.wait_for_log(r"Ranking: [\d,]+ of [\d,]+ users")
        assert process.stop(signal.SIGTERM) == 130
        assert "Traceback" not in process.stderr
    assert [*tmp_path.iterdir()] == []
