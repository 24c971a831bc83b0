"""Catalogues as shops, databases and spreadsheets really write them."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.errors import InputError
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.settings import Settings
from tests.files.test_catalogue_file import as_csv, items_of

CASES = Path(__file__).parent / "cases"
TWO = {"1": {"title": "Mug"}, "2": {"title": "Pan"}}


def case(name, values=None):
    return CatalogueFile(CASES / name, Settings().replace(values or {}))


@pytest.fixture
def read(tmp_path):
    def read(content, values=None):
        (path := tmp_path / "items").write_text(content)
        return CatalogueFile(path, Settings().replace(values or {}))

    return read


def lines(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


def column(file, name):
    return [fields.get(name) for fields in items_of(file).values()]


@pytest.mark.parametrize(
    ("name", "values", "field", "expected"),
    [
        ("paragraphs.jsonl", {}, "description", {"mug": "Enamel.\nHolds a pint.", "pan": None, "jug": "Glass."}),
        ("apostrophe-id.csv", {}, "Stock", {"0042": 4, "1234": -2, "JUG-1": 3}),
        ("backslash-quote.csv", {}, "Description", {"1": 'A 9" plate, blue', "2": "Plain"}),
        (
            "escaped-comma.csv",
            {"catalogue.fields": {"Categories": {"separator": ","}}},
            "Categories",
            {"1": ["Pots, Pans & Lids", "Gifts"]},
        ),
        ("lists.csv", {}, "category", {"a": ["mugs", "gifts"], "b": ["gifts"], "c": ["gifts", "pans"], "d": None}),
        ("null.csv", {}, "family", {"a": None, "b": None, "c": None, "d": None, "e": "f1"}),
        (
            "no-header.dat",
            {"files.separator": "::", "catalogue.item": "1"},
            "column 3",
            {"1": ["Drama", "Western"], "2": "Comedy", "3": "Drama"},
        ),
        ("thousands.csv", {}, "price", {"sofa": 1249, "lamp": 89, "bed": 2499}),
        ("capitals.csv", {}, "Title", {"1": "Enamel mug | 350 ml", "2": "Iron pan"}),
        ("capitals.csv", {}, "Created At", {"1": 1773446400, "2": 1768867200}),
        ("array.json", {}, "title", {"1": "Mug", "2": "Pan"}),
        ("wrapped.json", {}, "title", {"1": "Mug", "2": "Pan"}),
        ("feed.xml", {}, "product_type", {"mug": "Home & Garden > Mugs"}),
        ("latin1.csv", {"files.encoding": "latin-1"}, "title", {"1": "Café mug"}),
        ("unnamed-index.csv", {"catalogue.item": "1"}, "minutes", {"0": None, "1": 30}),
        ("feed.tsv", {"files.quote": "none", "catalogue.fields": {"title": {}}}, "title", {"mug": 'The "Captain" mug'}),
    ],
)
def test_a_file_is_read_as_it_was_meant(name, values, field, expected):
    file = case(name, values)
    assert {item: fields.get(field) for item, fields in items_of(file).items()} == expected
    assert (file.rejections, file.warnings) == ({}, [])


@pytest.mark.parametrize(
    ("name", "message"), [("latin1.csv", r"Caf\\xe9.*files\.encoding"), ("unnamed-index.csv", "line 1: no column")]
)
def test_a_refusal_names_the_cause(name, message):
    with pytest.raises(InputError, match=message):
        case(name)


def test_a_last_row_of_totals_is_left_out_and_named(read):
    file = case("total.csv")
    assert (list(items_of(file)), file.nameless_rows) == (["mug", "pan"], 0)
    assert "line 4: the row 'Total' holds totals" in file.warnings[0]
    assert column(read('id,title,stock\n1.0,Mug,4\n,Grand total,"1,004"\n'), "stock") == [4]
    assert list(items_of(read("id,title,stock\nmug,Mug,4\ntotal,Total Recall,2\n"))) == ["mug", "total"]


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("""["it's", 'a "b"']""", ["it's", 'a "b"']),
        ("['a' 'b']", ["a", "b"]),
        ("{'a', 'b'}", ["a", "b"]),
        ("[38, 40]", ["38", "40"]),
        ('{"pots, pans",NULL,"9\\" lid"}', ["pots, pans", '9" lid']),
        ("{}", None),
        ("[Sale] mugs", "[Sale] mugs"),
        ("[new]", "[new]"),
        ("['\\ud800']", "['\\ud800']"),
        ('{"a": 1}', '{"a": 1}'),
        ("'70s", "'70s"),
        ("None", "None"),
    ],
)
def test_only_a_whole_list_is_split(read, cell, tags):
    assert column(read(as_csv([("id", "category"), (1, cell)])), "category") == [tags]


def test_a_backslash_is_text_in_a_file_whose_quoting_is_sound(read):
    assert column(read('id,title,n\n1,"C:\\mugs\\",2\n'), "title") == ["C:\\mugs\\"]
    assert column(read('id,title\n1,"A ""big"" 9\\""\n2,"12\\", deep"\n'), "title") == ['A "big" 9"', '12", deep']


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([38, 42, "XL"], ["38", "42", "XL"]),
        (["8.5", 3, "N/A", None, 4.0], [8.5, 3, None, None, 4]),
        (["38", "42"], ["38", "42"]),
        ([1, False, 0, "true"], [True, False, False, True]),
        ([True, 2], ["true", "2"]),
        ([7, [8, 9], []], ["7", ["8", "9"], None]),
        (["a|b"], ["a|b"]),
    ],
)
def test_the_whole_column_decides_the_type_in_json_too(read, cells, values):
    file = read(lines(*({"id": nth, "size": cell} for nth, cell in enumerate(cells))))
    assert (list(map(repr, column(file, "size"))), file.rejections) == (list(map(repr, values)), {})


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("\u22122", -2),
        ("(2)", -2),
        ("2-", -2),
        ("\uff18\uff0e\uff15", 8.5),
        ("1\u00a0200", 1200),
        ("1'200.50", 1200.5),
        ("1,200", 1200),
        ("#DIV/0!", None),
    ],
)
def test_numbers_as_spreadsheets_format_them(read, cell, value):
    file = read(as_csv([("id", "stock", "price"), ("a", cell, "8.50"), ("b", "4", "3")]) + "```\n")
    assert (column(file, "stock"), list(file.misfits)) == ([value, 4], ["stock"] if value is None else [])


def test_numbers_that_json_lacks_cost_only_their_field(read):
    file = read(lines(*({"id": nth, "price": price, "stock": 0} for nth, price in enumerate([np.nan, np.inf, 2]))))
    assert (column(file, "price"), column(file, "stock"), list(file.misfits)) == ([None, None, 2], [0] * 3, ["price"])


def test_plain_numbers_are_read_alike_in_every_chunk(read):
    cells = ["8.50", "", "", "", "10.0", "-0.5", "100", "3.00"] * 200
    values = column(read(as_csv([("id", "price"), *enumerate(cells)])), "price")
    assert list(map(repr, values)) == list(map(repr, [8.5, None, None, None, 10, -0.5, 100, 3] * 200))


@pytest.mark.parametrize(
    "bad", [{"description": "x" * 34_000}, {"price": "ask"}, {"price": [1]}, {"sold_at": "0000-00-00"}]
)
def test_a_bad_value_costs_its_item_only_that_field(read, bad):
    [name] = bad
    fields = {"description": {}, "price": {"type": "number"}, "sold_at": {}, "in_stock": {}}
    file = read(lines({"id": 1, "in_stock": False, **bad}, {"id": 2, "in_stock": True}), {"catalogue.fields": fields})
    assert items_of(file) == {"1": {"in_stock": False}, "2": {"in_stock": True}}
    assert (file.rejections["bad_field"].count, list(file.misfits), file.nameless_rows) == (1, [name], 0)


def test_a_point_that_may_mark_thousands_is_refused(read):
    with pytest.raises(InputError, match=r"line 2: '1\.249' in the column 'price' is ambiguous"):
        read("sku;price\nsofa;1.249\nlamp;89\n")
    assert column(read("sku;price;kg\nsofa;1.249;42.5\n"), "price") == [1.249]


def test_a_first_row_is_not_lost_where_the_id_is_given_by_number(read):
    numbered = {"catalogue.item": "1"}
    assert list(items_of(read("ref,price\nmug,8\n", numbered))) == ["mug"]
    assert list(items_of(read("B07X,Mug\nB08Y,Pan\n", numbered))) == ["B07X", "B08Y"]
    with pytest.raises(InputError, match=r"line 1 may be a header or an item.*catalogue\.item=mug"):
        read("mug,Enamel\npan,Iron\n", numbered)


def test_ids_and_dates_that_became_numbers_are_restored(read):
    text = "id,product,sold_at,made_at\n1785.0,12.0,20261231,46095.5\n7.0,,20260314,46095\n"
    assert items_of(read(text, {"catalogue.parent": "product"})) == {
        "1785": {"product": "12", "sold_at": 1798675200, "made_at": 1773489600},
        "7": {"sold_at": 1773446400, "made_at": 1773446400},
    }


def test_lines_that_each_have_a_field_of_their_own_are_refused_at_the_limit(read):
    for count in 100, 50_000:
        with pytest.raises(InputError, match=r"more than 100 fields.*catalogue\.fields"):
            read(lines(*({"id": nth, f"field {nth}": 1} for nth in range(count))))
    assert read(lines(*({"id": nth, f"field {nth}": 1} for nth in range(99)))).count == 99


def test_a_column_of_times_gives_the_same_messages_at_once_as_cell_by_cell(read):
    for cells in ["1773518700", "", "1773518701"], ["1773518700250", ""], ["2026-03-14", "9999-12-31 23:59:59"]:
        text = as_csv([("id", "sold_at"), *enumerate(cells)])
        [quick], [careful] = read(text).messages(), read(text + "bad,soon\n").messages()
        assert quick == careful[:-1]
        assert b"+00:00" in quick[0][1]


def test_messages_and_columns(read):
    file = read("id,title,promoted,sold_at\n1,Mug,,2026-03-14T22:05:00.5+02:00\n")
    message = b'{"item":"1","title":"Mug","sold_at":"2026-03-14T20:05:00.500000+00:00"}'
    assert list(file.messages()) == list(file.messages()) == [[("1", message)]]
    assert file.columns == ["title", "promoted", "sold_at"]


def test_the_parent_is_never_taken_for_the_id_and_may_itself_be_a_variant(read):
    file = read("sku,product_id\nm,tee\nm-red,m\ntee,tee\nx,y\ny,x\nz,x\n", {"catalogue.parent": "product_id"})
    assert (file.id_column, file.products) == ("sku", {"m": "tee", "m-red": "tee"})


SHOP = {
    "catalogue": {
        "item": ["URL handle", "Handle"],
        "fields": {
            "title": {},
            "tags": {"separator": ","},
            "published": {"path": "Published"},
            "price": {"path": "Variant Price", "type": "number", "join": "min"},
            "stock": {"path": "Variant Inventory Qty", "type": "number", "join": "max"},
        },
    }
}


def held(model, items):
    return {item: {k: v for k, v in model._model.catalogue.item(item).items() if k != "item"} for item in items}


@pytest.mark.parametrize(
    "reader",
    [
        pd.read_csv,
        lambda path: pd.read_csv(path, dtype=str),
        lambda path: pa.table(pd.read_csv(path)),
        pl.read_csv,
        pl.scan_csv,
    ],
)
@pytest.mark.parametrize(
    ("name", "settings"), [("shop.csv", SHOP), ("capitals.csv", {}), ("lists.csv", {}), ("null.csv", {})]
)
def test_a_table_gives_what_its_file_gives(reader, name, settings):
    expected = items_of(CatalogueFile(CASES / name, Settings.parse(settings)))
    model = Recommender(settings)
    with warnings.catch_warnings(action="error"):
        model.update_items(reader(CASES / name))
    assert held(model, expected) == expected


def test_a_tables_own_types_and_a_fields_known_type_count():
    model = Recommender()
    model.update_items([{"item": "cap", "size": "M"}])
    columns = {"sku": [7.0], "price": np.float32([4.1]), "size": [38], "made": pd.to_datetime(["2026-03-14"])}
    model.update_items(pd.DataFrame(columns | {"colours": [np.array(["red", "blue"])]}))
    model.update_items(pd.DataFrame(columns)[:0])
    assert held(model, ["7"]) == {"7": {"price": 4.1, "size": "38", "made": 1773446400, "colours": ["red", "blue"]}}


def test_a_tables_bad_value_is_warned_of_and_its_bad_id_changes_nothing():
    model = Recommender()
    with pytest.warns(UserWarning, match="Row 1, counting from 0: The field 'price'"):
        model.update_items(pd.DataFrame({"id": [1, 2], "price": [1, np.inf], "stock": [3, 0]}))
    with pytest.raises(BprError, match="Row 1, counting from 0: The row has no id"):
        model.update_items(pd.DataFrame({"id": [2, None], "stock": [5, 5]}))
    assert held(model, ["2"]) == {"2": {"stock": 0}}
