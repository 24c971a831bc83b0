"""`export-lists --fields` and `--users`."""

import csv
import json
from datetime import UTC, datetime

import pyarrow.parquet
import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from bpr_stream.records import ControlOp
from tests.support.models import stream
from tests.support.published import learn, stock
from tests.support.stored import Stored, erase

ODD = "a; {b} $c %s"
FULL = {"title": "=1+1, é", "price": -2.5, "tags": ["x", "y"], "new": True, "created_at": 1_800_000_000, "score": 4}
FULL[ODD] = "odd"
NAMES = ",".join(FULL)


@pytest.fixture
def export(redis_url, tmp_path):
    def run(name, *arguments):
        command = ["export-lists", str(tmp_path / name), "--redis", redis_url, *map(str, arguments)]
        run.said = CliRunner().invoke(cli, command, catch_exceptions=False).stdout
        if name.endswith(".parquet"):
            return pyarrow.parquet.read_table(tmp_path / name).to_pylist()
        with (tmp_path / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file) if name.endswith(".csv") else map(json.loads, file))

    return run


@pytest.mark.parametrize(
    ("name", "full", "missing"),
    [
        ("out.csv", ["'=1+1, é", "-2.5", "x|y", "true", "'2027-01-15T08:00:00+00:00", "4", "odd"], ""),
        ("out.jsonl", ["=1+1, é", -2.5, ["x", "y"], True, "2027-01-15T08:00:00+00:00", 4, "odd"], None),
        ("out.parquet", ["=1+1, é", -2.5, "x|y", True, datetime(2027, 1, 15, 8, tzinfo=UTC), 4, "odd"], None),
    ],
)
def test_fields_become_columns(redis_url, export, name, full, missing):
    stored = Stored(redis_url)
    stock(stored, [{"item": "full", **FULL}])
    learn(stored, ["ann", "ann", "bob", "cat"], ["full", "bare", "other", "bare"])
    stored.commit()
    rows = export(name, "--fields", NAMES)
    columns = ["title", "price", "tags", "new", "created_at", "item_score", ODD]
    assert list(rows[0]) == ["user", "rank", "item", "score", *columns]
    assert [list(row.values())[:4] for row in rows] == [list(row.values()) for row in export(name)]
    assert {row["item"] for row in rows} == {"full", "bare", "other"}
    for row in rows:
        assert [row[column] for column in columns] == (full if row["item"] == "full" else [missing] * len(columns))
    with pytest.raises(InputError, match="Did you mean 'price'"):
        export(name, "--fields", "title,prise")


@pytest.mark.long
@pytest.mark.parametrize("shards", [1, 2])
def test_users_are_listed_under_the_ids_of_the_file(redis_url, tmp_path, export, shards):
    for shard in range(shards):
        stored = Stored(redis_url, {"scale": {"shards": shards}}, shard=shard)
        stock(stored, [{"item": f"i{k}", "price": k} for k in range(120)][:: 1 - 2 * shard])
        own = [pair for pair in zip(*stream(600), strict=True) if int(pair[0][1:]) % shards == shard]
        learn(stored, *zip(*own, strict=True))
        stored.apply(ControlOp("merge", "u4", "u7"))
        erase(stored, "u9")
        stored.commit()
    users = tmp_path / "users.csv"
    users.write_text("\ufeffuser_id,name\r\nu1,Ann\r\nu2,Bob\r\nu7,Cat\r\nu9,Dan\r\nnobody,Eve\r\nu1,Ann\r\n")
    every = export("all.jsonl", "--fields", "price")
    some = export("some.jsonl", "--users", users, "--fields", "price")
    assert "for 3 users" in export.said
    assert "no event of 2 of the ids" in export.said
    assert all(row["price"] == int(row["item"][1:]) for row in some)
    for given, account in ("u1", "u1"), ("u2", "u2"), ("u7", "u4"):
        expected = [row["item"] for row in every if row["user"] == account]
        assert [row["item"] for row in some if row["user"] == given] == expected != []

    with pytest.raises(InputError, match="would replace"):
        export("users.csv", "--users", users)
    users.write_text("")
    assert export("none.parquet", "--users", users, "--fields", "price") == []
