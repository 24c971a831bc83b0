"""Events, catalogues and lists of ids take the same formats."""

import gzip
import io
import json
import sys
import tracemalloc
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from bpr_stream.errors import InputError
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.files.csv_cells import csv_cell
from bpr_stream.files.id_lists import read_ids
from bpr_stream.files.xml_feed import feed_objects
from bpr_stream.settings import Settings
from tests.files.test_catalogue_file import as_csv, items_of
from tests.files.test_event_files import opened, read, rejected_lines

HEADER = ["user", "item", "created_at", "price"]
ROWS = [["Zoë", "007", datetime(2026, 3, 14, 20, 5), 8.5], ["ann", "12", datetime(2026, 3, 14), 3]]
OBJECTS = [dict(zip(HEADER, [*row[:2], row[2].isoformat(), row[3]], strict=True)) for row in ROWS]


def workbook(**sheets):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for nth, row in enumerate(rows):
                sheet.write_row(nth, 0, row)
            if name == "hidden":
                sheet.hide()
    return content.getvalue()


def parquet():
    table = pa.table([list(column) for column in zip(*ROWS, strict=True)], HEADER)
    pyarrow.parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


def feed(opening, row, closing):
    rows = ("".join(f"<g:{name}>{cell}</g:{name}>" for name, cell in each.items()) for each in OBJECTS)
    text = f'<{opening} xmlns:g="http://base.google.com/ns/1.0">'
    return text + "".join(f"<{row}><price>0</price>{cells}</{row}>" for cells in rows) + f"</{closing}>"


FORMATS = {
    "csv": lambda: as_csv([HEADER, *ROWS]).encode(),
    "tsv": lambda: as_csv([HEADER, *ROWS], delimiter="\t").encode(),
    "json lines": lambda: "\n".join(map(json.dumps, OBJECTS)).encode(),
    "array": lambda: json.dumps(OBJECTS).encode(),
    "an object a line in an array": lambda: ("[" + ",\n".join(map(json.dumps, OBJECTS)) + "]").encode(),
    "wrapped": lambda: json.dumps({"id": "export-1", "errors": [], "results": OBJECTS}).encode(),
    "wrapped twice": lambda: json.dumps({"page": {"tags": [{"a": 1}], "nodes": OBJECTS}}, indent=1).encode("utf-8-sig"),
    "parquet": parquet,
    "xlsx": lambda: workbook(
        cover=[["Report", "March"]], data=[[], ["March"], HEADER, *ROWS], hidden=[HEADER, ROWS[0]]
    ),
    "rss": lambda: ('<?xml version="1.0" encoding="ISO-8859-1"?>' + feed("rss", "item", "rss")).encode("latin-1"),
    "atom": lambda: feed('feed xmlns="http://www.w3.org/2005/Atom"', "entry", "feed").encode(),
}


@pytest.fixture
def write(tmp_path):
    def write(content):
        (path := tmp_path / "export").write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_events_items_and_ids(write, name, pack):
    path = write(pack(FORMATS[name]()))
    assert read(path) == [("ann", "12", None, 1773446400 * 10**6), ("Zoë", "007", None, 1773518700 * 10**6)]
    assert items_of(CatalogueFile(path, Settings())) == {
        "007": {"user": "Zoë", "created_at": 1773518700, "price": 8.5},
        "12": {"user": "ann", "created_at": 1773446400, "price": 3},
    }
    assert [read_ids(path, role, Settings()) for role in ("user", "item")] == [["Zoë", "ann"], ["007", "12"]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("text", ["user,item\nZoë,€5\n", '{"user": "Zoë", "item": "€5"}\n'])
def test_text_is_read_in_the_encoding_of_the_settings(write, text, encoding):
    path = write(text.encode(encoding))
    assert read(path, {"files.encoding": encoding}) == [("Zoë", "€5", None, 0)]
    with pytest.raises(InputError, match=r"not text in utf-8.*files\.encoding"):
        read(path)
    with pytest.raises(InputError, match=r"files\.encoding is 'klingon'"):
        read(path, {"files.encoding": "klingon"})


def test_messages_may_be_in_a_wrapped_array(write):
    order = {"event": "Order Completed", "userId": "ann", "properties": {"products": [{"product_id": "tent"}]}}
    events = read(write(json.dumps({"batch": [order, order]}, indent=2)), {"events.preset": "segment"})
    assert [event[:2] for event in events] == [("ann", "tent")] * 2


def test_json_lines_whose_first_is_broken_are_still_lines(write):
    with opened(write('{"user": "a", "item":\n{"user": "a", "item": "b"}\n{"user": "c", "item": "d"}\n')) as files:
        assert (files.rows, rejected_lines(files)) == (2, {"not_json": [1]})


def test_a_workbooks_rows_have_their_own_numbers(write):
    with opened(write(workbook(data=[[], [], ["user", "item"], [1785, "x"], ["", "y"]]))) as files:
        assert (next(files.batches()).users, rejected_lines(files)) == (["1785"], {"missing_user": [5]})


def test_without_the_extra_a_workbook_names_it(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"bpr-stream\[xlsx\]"):
        read(write(FORMATS["xlsx"]()))


ENTITIES = "".join(f'<!ENTITY e{nth + 1} "{f"&e{nth};" * 10}">' for nth in range(9))
REFUSED = {
    "two sheets": (lambda: workbook(one=[HEADER, *ROWS], two=[HEADER, *ROWS]), "several sheets: 'one', 'two'"),
    "empty workbook": (lambda: workbook(one=[]), "is empty"),
    "cut workbook": (lambda: FORMATS["xlsx"]()[:-200], "damaged workbook"),
    "two arrays": (lambda: json.dumps({"new": OBJECTS, "old": OBJECTS}), "several arrays.*'new', 'old'"),
    "empty array": (lambda: "[]", "no object with fields"),
    "cut wrapper": (lambda: '{"products": [\n' + json.dumps(OBJECTS[0]) + "\n", "JSON is truncated"),
    "cut feed": (lambda: feed("rss", "item", "rss")[:-20], "XML is truncated"),
    "other xml": (lambda: '<?xml version="1.0"?><products><product/></products>', "no <item> or <entry>"),
    "entities": (lambda: f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><item><id>&e9;</id></item>', "XML entities"),
    "outer entity": (lambda: '<!DOCTYPE a [<!ENTITY e SYSTEM "export">]><item><id>&e;</id></item>', "XML entities"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_whole_is_refused(write, name):
    content, message = REFUSED[name]
    for reader in read, lambda path: CatalogueFile(path, Settings()):
        with pytest.raises(InputError, match=message):
            reader(write(content()))


def test_a_feed_is_read_in_bounded_memory(write):
    def peak_bytes(count):
        path = write("<rss><channel>" + f"<item><id>{'x' * 100}</id></item><link/>" * count + "</channel></rss>")
        tracemalloc.start()
        try:
            assert sum(1 for _ in feed_objects(path)(None)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(500) * 2 > peak_bytes(5000)


@pytest.mark.parametrize(
    "content",
    [
        lambda: '["007", "auth0|5"]',
        lambda: '{"ids": ["007", "auth0|5"]}',
        lambda: "'007\nauth0|5\n",
        lambda: "Customer ID;Name\n007;Ann\nauth0|5;Bob\n",
        lambda: workbook(ids=[["007"], ["auth0|5"]]),
    ],
)
def test_lists_of_ids(write, content):
    assert read_ids(write(content()), "user", Settings()) == ["007", "auth0|5"]


def test_a_list_takes_the_ids_that_export_lists_wrote(write):
    ids = ["007", "=1+1", "'quoted", "'12", "1e5", "12", "a,b", "-", "true"]
    assert read_ids(write("\n".join(map(csv_cell, ids))), "item", Settings()) == ids
    rows = "".join(f"ann,1,{csv_cell(item)},0.5\n" for item in ids)
    assert read_ids(write(f"user,rank,item,score\n{rows}"), "item", Settings()) == ids


@pytest.mark.parametrize(
    "text", ["id,mug,pan\n", "mug,4\npan,2\n", "mug,4\nitem,2\npan,2\n", '{"name": "Mug"}\n{"name": "Pan"}\n']
)
def test_a_list_with_no_column_of_ids_is_refused(write, text):
    with pytest.raises(InputError):
        read_ids(write(text), "item", Settings())
