"""The catalogue's file reader, through its one public class."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime

import duckdb
import pytest

from bpr_stream.errors import InputError
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.settings import Settings

MARCH = datetime(2026, 3, 14, 20, 5, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(content, fields=None, **settings):
        path = tmp_path / "items"
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return CatalogueFile(path, Settings.parse({"catalogue": {"fields": fields or {}}} | settings))

    return read


def items_of(file):
    return {
        item: {name: value for name, value in fields.items() if name != "item"}
        for batch in file.batches()
        for item, fields, _ in batch
    }


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def test_every_format_gives_the_same_items(read, tmp_path):
    expected = {
        "007": {"title": "A | B, 7", "category": ["a", "b"], "price": 8.5, "in_stock": True, "created_at": MARCH},
        "8": {"title": "1984", "category": ["12", "c"], "price": 3, "in_stock": False},
    }
    rows = [
        ("id", "title", "category", "price", "in_stock", "created_at"),
        ("007", "A | B, 7", "a | b", "8.50", "TRUE", "3/14/2026 8:05 PM"),
        ("8", "1984", "12|c", "3", "false", ""),
    ]
    sheet = "\ufeffProducts, March\n\n" + as_csv(rows, delimiter=";").replace("8.50", "8,50")
    objects = [{"sku": item, **fields, "more": {"x": 1}} for item, fields in expected.items()]
    objects[0]["created_at"] = "2026-03-14 20:05:00"
    lines = "".join(json.dumps(each) + "\n" for each in objects)
    for content in as_csv(rows), gzip.compress(as_csv(rows, delimiter="\t").encode()), sheet, lines:
        assert items_of(read(content)) == expected
    duckdb.read_json(str(tmp_path / "items")).write_parquet(str(tmp_path / "items.parquet"))
    (tmp_path / "items.parquet").replace(tmp_path / "items")
    file = read(None)
    assert items_of(file) == expected
    assert (file.id_column, file.types["created_at"], file.warnings) == ("sku", "time", [])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2.5", "", "NULL", "1e-05"], [1, -2.5, None, None, 1e-05]),
        (["1,299.50", "2,000", "3"], [1299.5, 2000, 3]),
        (["007", "12"], ["007", "12"]),
        (["4006381333931", "12"], ["4006381333931", "12"]),
        (["38,40", "42"], ["38,40", "42"]),
        (["15 USD", "12E4"], ["15 USD", "12E4"]),
        (["Yes", "no", "t", "N/A"], [True, False, True, None]),
        (["true", "1"], ["true", "1"]),
        (["1"] * 1200 + ["M"], ["1"] * 1200 + ["M"]),
    ],
)
def test_the_whole_column_decides_the_type(read, cells, values):
    items = items_of(read(as_csv([("item", "size"), *enumerate(cells)])))
    assert [repr(fields.get("size")) for fields in items.values()] == list(map(repr, values))


def test_times_before_1970_and_far_ahead_are_read_but_not_a_stray_day_number(read):
    file = read("item,made_at\na,9999-12-31\nb,-94694400\nc,NULL\nd,1700000000\ne,46095\n")
    times = [fields.get("made_at") for fields in items_of(file).values()]
    assert times == [253402214400, -94694400, None, 1700000000, None]
    assert "line 6" in file.misfits["made_at"]


def test_more_items_than_the_limit_are_refused(read):
    with pytest.raises(InputError, match="more than 2 items"):
        read("item\na\nb\nc\n", limits={"max_items": 2})


def test_one_odd_cell_among_numbers_is_named(read):
    (warning,) = read("item,price\na,1\nb,2.5\nc,ask\n").warnings
    assert "line 4: 'ask' makes the column 'price' one of tags" in warning
    assert "set catalogue.fields.price.type" in read("item,price\na,$1\nb,$2.5\n").warnings[0]


def test_a_cell_that_does_not_fit_is_reported_and_costs_only_its_field(read):
    text = 'item,price,sold_at\na,15.00 USD,\nb,2 USD,\nb,ask,\nc,9 EUR,\nd,1,soon\n,1,\ne,1,,x\nf,"1,5",\ng,2.5,\n'
    file = read(text, {"price": {"type": "number"}, "sold_at": {}})
    assert items_of(file) == {
        "a": {"price": 15},
        "b": {"price": 2},
        "c": {},
        "d": {"price": 1},
        "f": {},
        "g": {"price": 2.5},
    }
    lines = {reason: [example.line for example in each.examples] for reason, each in file.rejections.items()}
    assert lines == {"bad_field": [4, 5, 6, 9], "missing_item": [7], "bad_row": [8]}
    assert (list(file.misfits), file.nameless_rows) == (["price", "sold_at"], 2)


def test_rows_with_one_id_are_joined_wherever_they_stand(read):
    text = "item,colour,title,n\na,red,,1\nb,red,B,5\na,blue|red,A,3\na,,Other,2\n"
    fields = {"colour": {}, "title": {}} | {rule: {"path": "n", "join": rule} for rule in ("last", "min", "max", "sum")}
    joined = {"colour": ["red", "blue"], "title": "A", "last": 2, "min": 1, "max": 3, "sum": 6}
    assert items_of(read(text, fields))["a"] == joined
    with pytest.raises(InputError, match="join is 'sum', which does not suit the type tags"):
        read(text, {"colour": {"join": "sum"}})


def test_paths_reach_into_json_and_parquet(read, tmp_path):
    fields = {"colour": {"path": "variants[*].colour"}, "price": {"path": "offer.price"}, "gone": {}}
    line = json.dumps({"id": 7, "variants": [{"colour": "red"}, {"colour": "blue"}], "offer": {"price": 4.1}})
    from_json = read(line, fields)
    duckdb.read_json(str(tmp_path / "items")).write_parquet(str(tmp_path / "items.parquet"))
    (tmp_path / "items.parquet").replace(tmp_path / "items")
    for file in from_json, read(None, fields):
        assert items_of(file) == {"7": {"colour": ["red", "blue"], "price": 4.1}}
        assert "has no value for 'gone'" in file.warnings[0]


def test_a_file_with_no_header_takes_numbers(read):
    catalogue = {"item": "1", "fields": {"title": {"path": "2"}, "category": {"path": "3"}}}
    file = read("1::Heat::Crime|Drama\n", catalogue=catalogue, files={"separator": "::"})
    assert items_of(file) == {"1": {"title": "Heat", "category": ["Crime", "Drama"]}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,price\n", "no rows"),
        ("ref,kind\n1,Book\n2,Video\n", "line 1: no column looks like the item's id.*--set catalogue.item=COLUMN"),
        ("id,sku\n1,2\n", "Choose with --set catalogue.item=id or --set catalogue.item=sku"),
        ("item,a,a\n1,2,3\n", "several columns named 'a'"),
        ("item,sold_at\n1,1/2/2026\n", "line 2: '1/2/2026' is ambiguous"),
        ("item,body\n,x", "No item can be read.*line 2"),
    ],
    ids=range(6),
)
def test_what_stops_the_command(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
