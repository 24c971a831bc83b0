"""Files that could be misread: each is read right, or gets a message whose advice works."""

import bz2
import gzip
import io
import json
import lzma
import re
import shlex
import tarfile
import zipfile

import duckdb
import numpy as np
import pytest

from bpr_stream.commands.files import reading_notes
from bpr_stream.errors import InputError
from bpr_stream.events.mapper import Mapper
from bpr_stream.files.event_files import EventFiles
from bpr_stream.records import Record
from bpr_stream.settings import Settings


@pytest.fixture
def write(tmp_path):
    def write(content, name="events.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def read(path, values=None):
    """The events as (user, item, type, time), and all that the commands print beside them."""
    with EventFiles(path if isinstance(path, list) else [path], Settings().replace(values or {})) as files:
        events = [
            event
            for raw in files.batches()
            for event in zip(raw.users, raw.items, raw.types, raw.times_us.tolist(), strict=True)
        ]
        return events, "\n".join(reading_notes(files))


def refusal(path, values=None):
    with pytest.raises(InputError) as caught:
        read(path, values)
    return str(caught.value)


def advised(message):
    """The settings in a message's `--set` options, in order."""
    words = (shlex.split(word)[0] for word in re.findall(r"--set ('[^']*'|\S+?(?=[.,]?(?:\s|$)))", message))
    pairs = (word.split("=", 1) for word in words)
    return [(key, json.loads(value) if value.startswith("[") else value) for key, value in pairs]


def at(text):
    return int(np.datetime64(text, "us").astype(np.int64))


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def from_topic(text, values=None):
    records = [Record(1, 0, offset, line.encode()) for offset, line in enumerate(text.splitlines())]
    return Mapper(Settings().replace(values or {})).map(records)


@pytest.mark.parametrize("placeholder", ["NULL", "undefined", "\\N", "(not set)"])
def test_a_placeholder_gives_way_to_the_next_id_in_files_and_on_the_topic(write, placeholder):
    names = ("user_id", "cookie", "item_id", "sku")
    rows = [
        (placeholder, "c1", "tent", "s1"),
        ("ann", "c2", placeholder, "s2"),
        ("staff", "c3", "lamp", "s3"),
        (placeholder, "", "lamp", "s4"),
    ]
    values = {"events.user": names[:2], "events.item": names[2:], "events.ignore_users": [placeholder, "staff"]}
    expected = [("c1", "tent"), ("ann", "s2"), ("staff", "lamp"), (placeholder, "lamp")]
    messages = lines(*(dict(zip(names, row, strict=True)) for row in rows))
    for text in ("\n".join(map(",".join, [names, *rows])), messages):
        assert [event[:2] for event in read(write(text), values)[0]] == expected
    mapped = from_topic(messages, values)
    assert list(zip(mapped.events.users, mapped.events.items, strict=True)) == expected[:2]


def test_a_placeholder_gives_way_to_the_items_in_an_array():
    properties = {"product_id": "undefined", "products": [{"product_id": "tent"}, {"product_id": "null", "sku": "s"}]}
    order = {"event": "Order Completed", "userId": "null", "anonymousId": "c1", "properties": properties}
    events = from_topic(lines(order), {"events.preset": "segment"}).events
    assert (list(events.users), list(events.items)) == (["c1", "c1"], ["tent", "s"])


def test_rows_with_no_user_are_told_of_the_other_column(write):
    path = write("user_id,anonymous_id,item_id\n,c1,tent\n,c2,stove\nann,c3,lamp\n")
    events, notes = read(path, dict(advised(read(path)[1])))
    assert ([event[0] for event in events], notes) == (["c1", "c2", "ann"], "")


@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_stray_quote_that_swallows_rows_is_named(write, separator):
    text = 'user|item|title\nann|x|"Midnight (live\nbob|y|Plain\ncyd|z|Long mix 12"\ndee|z|Other\n'
    path = write(text.replace("|", separator))
    notes = read(path)[1]
    assert "line 2: a quoted cell runs to line 4" in notes
    events, notes = read(path, dict(advised(notes)))
    assert ([event[0] for event in events], notes) == (["ann", "bob", "cyd", "dee"], "")


def test_a_quote_that_never_closes_is_told_of_the_setting(write):
    path = write('user\titem\ttitle\nann\tx\t"Midnight\nbob\ty\tPlain\n')
    assert ("files.quote", "none") in advised(refusal(path))
    assert len(read(path, {"files.quote": "none"})[0]) == 2


def test_text_over_several_lines_gets_no_warning(write):
    events, notes = read(write('user,item,review\nann,x,"Good.\nLight, dry, cheap, small.\nBuy it"\nbob,y,Bad\n'))
    assert (len(events), notes) == (2, "")


def test_single_quotes(write):
    assert read(write("user,item\n'ann','tent, blue'\n"), {"files.quote": "'"})[0] == [("ann", "tent, blue", None, 0)]


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (["20260301120000", "20261231235959"], ["2026-03-01T12", "2026-12-31T23:59:59"]),
        (["202603011200", "202603011201"], ["2026-03-01T12", "2026-03-01T12:01"]),
        (["20260301", "20261231"], ["2026-03-01", "2026-12-31"]),
        (["46095.5", "46095.836805556"], ["2026-03-14T12", "2026-03-14T20:05"]),
        (["2026-03-13", "46095"], ["2026-03-13", "2026-03-14"]),
        (["46095", "86400"], ["1970-01-01T12:48:15", "1970-01-02"]),
    ],
)
def test_the_whole_column_tells_dates_in_digits_and_day_numbers_from_unix_times(write, cells, times):
    path = write("user,item,timestamp\n" + "".join(f"ann,tent,{cell}\n" for cell in cells))
    assert [event[3] for event in read(path)[0]] == list(map(at, times))


def test_a_bad_date_among_dates_in_digits_is_rejected(write):
    events, notes = read(write(lines(*({"user": 1, "item": 2, "ts": day} for day in (20260301, 20261340, 20270301)))))
    assert [event[3] for event in events] == [at("2026-03-01"), at("2027-03-01")]
    assert "line 2: The timestamp 20261340 is no date" in notes


def test_ids_that_became_floats_are_restored_if_the_whole_column_is_whole_numbers(write):
    exported = write("user,item\n" + "7,1.0\n" * 600 + "1785.0,v2.0\nnan,1.0\n", "a.csv")
    events, _ = read([exported, write("user,item\n1785,x\n", "b.csv")])
    assert [event[:2] for event in events[-4:]] == [("7", "1.0"), ("1785", "v2.0"), ("nan", "1.0"), ("1785", "x")]


def test_only_formats_that_fit_every_row_are_offered(write):
    path = write("user,item,date\nann,tent,03/01/25\nbob,stove,25/01/25\ncyd,lamp,28/02/26\n")
    offers = advised(refusal(path))
    assert [value for _, value in offers] == ["%d/%m/%y", "%y/%m/%d"]
    assert [len(read(path, dict([offer]))[0]) for offer in offers] == [3, 3]


def test_snowplows_time_column_is_found(write):
    path = write("user_id,product_id,collector_tstamp,derived_tstamp\na,late,1,2026-03-02\na,early,2,2026-03-01\n")
    assert [event[1] for event in read(path)[0]] == ["early", "late"]


@pytest.mark.parametrize("times", [("2026-03-02 10:00", "2026-03-01 10:00"), ("1772445600", "1772359200")])
def test_an_unused_column_of_times_is_named(write, times):
    path = write("user,item,price,wann\na,late,12,{}\na,early,7,{}\n".format(*times))
    sort, keep = advised(read(path)[1])
    for offer, items in ((sort, ["early", "late"]), (keep, ["late", "early"])):
        events, notes = read(path, dict([offer]))
        assert ([event[1] for event in events], notes) == (items, "")


def test_a_first_row_that_may_be_a_header_is_named(write):
    numbered = {"events.user": 1, "events.item": 2}
    path = write("buyer ref,game\nann,chess\nbob,go\n")
    notes = read(path, numbered)[1]
    assert "line 1 was taken as data" in notes
    assert read(path, dict(advised(notes))) == ([("ann", "chess", None, 0), ("bob", "go", None, 0)], "")
    assert read(write("1,10\n2,20\n"), numbered)[1] == ""


MESSAGES = {
    "ga4": {"event_name": "view_item", "user_id": None, "user_pseudo_id": "0.5", "items": [{"item_id": "tent"}]},
    "segment": {"event": "Order Completed", "userId": "ann", "properties": {"products": [{"product_id": "tent"}]}},
}


@pytest.mark.parametrize("preset", MESSAGES)
@pytest.mark.parametrize("values", [{}, {"events.preset": "debezium"}])
def test_the_preset_that_fits_is_named(write, preset, values):
    path = write(lines(MESSAGES[preset]), "events.jsonl")
    assert advised(refusal(path, values)) == [("events.preset", preset)]
    assert read(path, {"events.preset": preset})[0][0][1] == "tent"


@pytest.mark.parametrize("word", ["NaN", "Infinity", "-Infinity"])
def test_numbers_that_json_lacks_are_named(write, word):
    text = f'{{"user":"ann","item":"tent","price": {word}}}\n'
    assert f"holds {word}," in refusal(write(text))
    assert f"holds {word}," in read(write(text + lines({"user": "bob", "item": "tent"})))[1]
    assert f"holds {word}," in str(from_topic(text).rejected)


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2026-03-01 12:00:00 UTC", "2026-03-01T12"),
        ("2026-03-01 12:00:00.123456789 +0000 UTC", "2026-03-01T12:00:00.123456"),
        ("2026-03-01 13:00:00.000 +0100", "2026-03-01T12"),
        ("2026-03-01T13:00:00+01:00[Europe/Paris]", "2026-03-01T12"),
        ("Sun, 01 Mar 2026 12:00:00 GMT", "2026-03-01T12"),
        ("Sun Mar 01 2026 13:00:00 GMT+0100 (Central European Standard Time)", "2026-03-01T12"),
        ("2026/03/01 12:00 AM", "2026-03-01T00"),
        (" 1701011200000", "2023-11-26T15:06:40"),
        ("2026-03-01 12:00:00 CST", None),  # several zones have that name
        ("2026-02-30 12:00:00 UTC", None),
    ],
)
def test_the_same_times_count_in_a_file_and_on_the_topic(write, time, expected):
    text = lines(*({"user": "ann", "item": "tent", "timestamp": each} for each in ("2020-01-01", time)))
    times = [at(each) for each in ("2020-01-01", expected) if each]
    assert [event[3] for event in read(write(text))[0]] == times
    assert from_topic(text).events.times_us.tolist() == times


def test_a_folder_is_read_in_the_order_of_its_names_and_each_file_once(write, tmp_path):
    for day in (10, 2, 1):
        path = write(f"user,item\nann,item-{day}\n", f"day-{day}.csv")
    (tmp_path / "latest.csv").symlink_to(path)
    write(b"\0\0\0\1Bud1", ".DS_Store")
    write("", "day-3.csv")
    events, notes = read(tmp_path)
    assert [event[1] for event in events] == ["item-1", "item-2", "item-10"]
    assert "day-3.csv is empty" in notes


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_a_partitioned_export_has_the_columns_in_its_folders_names(write, tmp_path, kind):
    rows = [
        ("ann", "tent", "add to/cart", "2026-03-01 10:00:00"),
        ("bob", "lamp", "view", "2026-03-01 11:00:00"),
        ("cyd", "stove", None, "2026-03-02 09:00:00"),
    ]
    for (user, item, _, time), folder in zip(
        rows, ["add to%2Fcart", "view", "__HIVE_DEFAULT_PARTITION__"], strict=True
    ):
        part = write("", f"event={folder}/date={time[:10]}/part-00000.{kind}")
        write("", part.with_name(f"part-00001.{kind}"))
        write(b"crc\0", part.with_name(f".{part.name}.crc"))
        query = f"SELECT '{user}' AS user_id, '{item}' AS item_id, '{time}' AS ts"
        duckdb.connect().execute(f"COPY ({query}) TO '{part}' (FORMAT {kind})")
    write("", "_SUCCESS")
    expected = [(*row[:3], at(row[3])) for row in rows], ""
    assert read(tmp_path) == read(sorted(tmp_path.glob("*"))) == read(sorted(tmp_path.glob("*/*/part*"))) == expected


def test_messages_get_their_folders_columns(write, tmp_path):
    write(lines({"user_id": "ann", "items": [{"item_id": "tent"}]}), "event_name=purchase/part-0.json")
    assert read(tmp_path, {"events.preset": "ga4"})[0] == [("ann", "tent", "purchase", 0)]


def test_a_delta_table_is_refused(write, tmp_path):
    write("user,item\nann,tent\n", "part-0.csv")
    write("{}", "_delta_log/0.json")
    assert "Delta table" in refusal(tmp_path)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "user,item\nann,tent\n")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        zipped("events.csv"),
        zipped("[Content_Types].xml"),
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        gzip.compress(tarfile.TarInfo("events.csv").tobuf()),
        bz2.compress(b"user,item\n"),
        lzma.compress(b"user,item\n"),
    ],
    ids=["zip", "damaged xlsx", "xls", "tgz", "bz2", "xz"],
)
def test_other_kinds_of_file_are_refused_with_the_way_out(write, content):
    assert re.search("unpack it, .*or save it", refusal(write(content)), re.IGNORECASE)


def test_progress_is_reported_while_a_gzip_is_still_being_read(write):
    path, said = write(gzip.compress(b"user,item\n" + b"ann,tent\n" * 2_000), "events.csv.gz"), []
    with EventFiles([path], Settings(), said.append):
        counts = [int(found[1].replace(",", "")) for line in said if (found := re.search(r"(\S+) events so", line))]
    assert counts == sorted(counts)
    assert counts[0] < 1_000 < counts[-1] == 2_000
