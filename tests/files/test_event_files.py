"""The file reader, through its one public class."""

import csv
import gzip
import io
import json
import random
import re
import shlex
import tempfile
import time
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import pytest

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.values import to_id, to_type
from bpr_stream.files.event_files import EventFiles
from bpr_stream.files.text import MAX_LINE_BYTES
from bpr_stream.settings import Settings
from bpr_stream.text.times import to_time_us

HEADER = ("user", "item", "event", "timestamp")
NUMBERED = {"events.user": 1, "events.item": 2, "events.timestamp": 3}
TWO = [("c", "d", None, 1_000_000), ("a", "b", None, 2_000_000)]


@pytest.fixture
def write(tmp_path):
    def write(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def parquet(tmp_path):
    def parquet(query):
        path = tmp_path / "events.parquet"
        duckdb.connect().sql(query).write_parquet(str(path))
        return path

    return parquet


def opened(paths, values=None):
    return EventFiles(paths if isinstance(paths, list) else [paths], Settings().replace(values or {}))


def listed(files, size=50_000):
    return [
        event
        for batch in files.batches(size)
        for event in zip(batch.users, batch.items, batch.types, batch.times_us.tolist(), strict=True)
    ]


def read(paths, values=None):
    with opened(paths, values) as files:
        assert not files.rejections
        return listed(files)


def rejected_lines(files):
    return {reason: [example.line for example in found.examples] for reason, found in files.rejections.items()}


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([HEADER, *rows])
    return text.getvalue()


def as_json(rows):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)


def test_every_format_gives_the_same_events(write, parquet):
    ids = [
        "007",
        "17850.0",
        " a b ",
        " ",
        "NA",
        "null",
        "🛒",
        "a\r\nb\n\nc",
        'say "x"',
        "a,b;c",
        "#1",
        "'q'",
        "\\",
    ]
    rows = [(id_, ids[-n], "buy" if n % 2 else None, 1000 - n // 2) for n, id_ in enumerate(ids)]
    expected = sorted([(*row[:3], row[3] * 10**6) for row in rows], key=lambda event: event[3])
    paths = [write(as_csv(rows, delimiter=mark), f"{ord(mark)}.csv") for mark in ",;\t|"]
    paths += [write(as_json(rows), "events.jsonl")]
    paths += [parquet(f"FROM read_json('{paths[-1]}')")]
    paths += [write(gzip.compress(path.read_bytes()), f"{path.name}.gz") for path in paths]
    for path in paths:
        assert read(path) == expected, path


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("\ufeffUser ID,movieId,Created At\r\na,b,2\r\nc,d,1", {}),
        ("user,item,timestamp\ra,b,2\rc,d,1\r", {}),
        ("user,item,timestamp\r\na,b,2\nc,d,1\r\n", {}),
        ("\n\nuser,item,timestamp\n\na,b,2\n,,\n  \nc,d,1\n\n", {}),
        ("Clicks, March\n\ncustomer_id;sku;ts\na;b;2\nc;d;1\n", {}),
        ("Clicks,,\nuser,item,timestamp\na,b,2,,\nc,d,1\n", {}),
        ('user, item, timestamp\na, "b", 2\nc, d, 1\n', {}),
        ("user,item,timestamp,note\na,b,2\nc,d,1,x\n", {}),
        ("user;item;timestamp;tags\na;b;2;p,q,r,s,t,u\nc;d;1;p,q,r,s,t,u\n", {}),
        ("user,item,timestamp,tags\na,b,2,p|q|r|s|t|u\nc,d,1,p|q|r|s|t|u\n", {}),
        ('Title\n"user"\t"item"\t"ts"\n"a"\t"b"\t"2"\n"c"\t"d"\t"1"\n', {}),
        ("a\tb\t2\nc\td\t1\n", NUMBERED),
        ("a\tb\t2\nc\td\t1\n", NUMBERED | {"files.separator": "\\t"}),
        ("a::b::2\nc::d::1\n", NUMBERED | {"files.separator": "::"}),
        ("Title\nuser,item,time\na,b,2\nc,d,1\n", NUMBERED),
        ('"wh""o\'; --",what,ts\na,b,2\nc,d,1\n', {"events.user": "wh\"o'; --", "events.item": 2}),
        ("id,cookie,item,ts\na,x,b,2\n,c,d,1\n", {"events.user": ["absent", "ID", "cookie"]}),
        ("user,item,event,ts\na,b,x,2\nc,d,y,1\n", {"events.type": []}),
    ],
)
def test_text_as_people_save_it(write, text, values):
    assert read(write(text), values) == TWO


def test_ties_keep_the_order_of_files_and_rows_in_batches_of_any_size(write):
    rows = [(f"u{n}", "i", None, n * 7 % 3) for n in range(60_000)]
    paths = [write(as_csv(rows[:59_000]), "z.csv"), write(as_json(rows[59_000:]), "a.jsonl")]
    expected = [(*row[:3], row[3] * 10**6) for row in sorted(rows, key=lambda row: row[3])]
    with opened(paths) as files:
        assert listed(files, 7) == listed(files, 55_000) == expected
        assert [len(batch) for batch in files.batches(25_000)] == [25_000, 25_000, 10_000]


def test_without_times_the_files_order_counts(write):
    path = write("SKU,Customer ID\nb,z\nd,a\n")
    with opened(path) as files:
        assert not files.has_times
        assert files.columns == {path: {"user": "Customer ID", "item": "SKU"}}
        assert listed(files) == [("z", "b", None, 0), ("a", "d", None, 0)]
    with pytest.raises(InputError, match="has no time column"):
        opened([path, write("user,item,ts\na,b,1\n", "timed.csv")])


def test_rejected_rows_have_their_real_lines(write):
    good = "a,b,1\n" * 700
    bad = f",b,1\na,,1\n{'é' * 129},b,1\na,b,soon\na,b,\na,b,1,2\nuser,item,ts\n"
    with opened(write(f'Title\nuser,item,ts\n{good}"two\r\nlines",b,1\n\n{bad}{good}')) as files:
        assert files.rows == 1401
        assert rejected_lines(files) == {
            "missing_user": [706],
            "missing_item": [707],
            "bad_user": [708],
            "bad_timestamp": [709, 710],
            "bad_row": [711, 712],
        }


def test_data_above_the_header_is_counted(write):
    with opened(write("x,y\n" * 9 + "user,item\na,b\n")) as files:
        assert (files.rows, files.rejections["bad_row"].count) == (1, 9)


def test_json_values_and_bad_lines(write):
    lines = [
        '{"who": {"id": 123456789012345678901234567890}, "item": 42.0}',
        "",
        "{broken",
        "[1]",
        '{"who": null, "item": "i"}',
        '{"who": {"id": true}, "item": "i"}',
        '{"who": {"id": "u"}, "item": 1.5}',
        '{"who": {"id": "\\ud800"}, "item": "i"}',
        '{"who": {"id": "u"}, "item": {"a": 1}}',
        '{"who": {"id": "u"}, "item": "i", "event": 4.0}',
    ]
    with opened(write("\n".join(lines)), {"events.user": "who.id"}) as files:
        assert listed(files) == [("123456789012345678901234567890", "42", None, 0), ("u", "i", "4", 0)]
        expected = {
            "not_json": [3, 8],
            "not_an_object": [4],
            "missing_user": [5],
            "bad_user": [6],
            "bad_item": [7, 9],
        }
        assert rejected_lines(files) == expected


@pytest.mark.parametrize(
    ("value", "id_"),
    [
        ("9007199254740993", "9007199254740993"),
        ("42.0::DOUBLE", "42"),
        ("12345678901234567890123::DECIMAL(38, 2)", "12345678901234567890123"),
        ("'007'::BLOB", "007"),
        ("'00000000-0000-0000-0000-000000000007'::UUID", "00000000-0000-0000-0000-000000000007"),
    ],
)
def test_parquet_ids(parquet, value, id_):
    path = parquet(f"""SELECT {{'i"d': {value}}} AS "a b", 'i' AS item, 4.1::FLOAT AS rating""")
    assert read(path, {"events.user": 'a b.i"d'}) == [(id_, "i", "4.1", 0)]


@pytest.fixture
def far_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("far_zone")
@pytest.mark.parametrize(
    "value",
    [
        "TIMESTAMP '1970-01-02'",
        "TIMESTAMPTZ '1970-01-02 02:00:00+02'",
        "TIMESTAMP_NS '1970-01-02 00:00:00.000000999'",
        "DATE '1970-01-02'",
        "86400",
    ],
)
def test_parquet_times(parquet, value):
    assert read(parquet(f"SELECT 'u' AS user, 'i' AS item, {value} AS ts"))[0][3] == 86_400 * 10**6


@pytest.mark.usefixtures("far_zone")
@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14 20:05:00 UTC",
        "2026-03-14 20:05:00.000000 UTC",
        "2026-03-14 22:05:00+02",
        "2026-03-14 15:05:00.000 -0500",
        " 2026/3/14 20:05 ",
        "3/14/2026 20:05",
        "3/14/26 8:05:00 PM",
        "14.03.2026 20:05",
        "14-Mar-26 20:05",
        "March 14, 2026, 8:05 pm",
        "Sat, 14 Mar 2026 20:05:00 GMT",
    ],
)
def test_spellings_of_time(write, text):
    assert read(write(as_csv([("u", "i", "", text)])))[0][3] == to_time_us("2026-03-14T20:05Z")


@pytest.mark.parametrize("text", ["12/1/2010 8:26", "12.01.2010 8:26:00.0 AM", "12/1/10 8:26"])
def test_an_ambiguous_date_names_settings_that_read_it(write, text):
    path = write(f"user,item,date\nu,i,{text}\n")
    with pytest.raises(InputError, match=r"line 2.*ambiguous") as error:
        opened(path)
    ways = [shlex.split(way)[0].split("=") for way in re.findall("--set ('.*?')", str(error.value))]
    times = {read(path, dict([way]))[0][3] for way in ways}
    assert times >= {to_time_us("2010-12-01T08:26"), to_time_us("2010-01-12T08:26")}


def test_a_later_row_or_another_file_settles_day_and_month(write):
    early = "user,item,date\n" + "u,i,12/1/2010\n" * 600
    first = to_time_us("2010-12-01")
    assert read(write(early + "u,i,12/13/2010\n"))[0][3] == first
    assert read([write(early), write("user,item,date\nu,i,12/13/2010\n", "later.csv")])[0][3] == first


def test_a_format_of_digits_is_not_unix_time(write):
    path = write("user,item,date\nu,i,20260301\nu,i,20261340\nu,i,20270301\n")
    with opened(path, {"files.time_format": "%Y%m%d"}) as files:
        assert [event[3] for event in listed(files)] == [to_time_us("2026-03-01"), to_time_us("2027-03-01")]
        assert rejected_lines(files) == {"bad_timestamp": [3]}


@pytest.mark.parametrize("seed", range(12))
def test_values_agree_with_the_rules_for_messages(write, seed):
    rng = random.Random(seed)

    def moment():
        zone = rng.choice([UTC, None, timezone(timedelta(minutes=rng.randrange(-700, 700)))])
        when = datetime(1960, 1, 1, tzinfo=zone) + timedelta(microseconds=rng.randrange(4 * 10**15))
        return when.isoformat(rng.choice("T "))

    def edge():
        return 10 ** rng.choice([0, 11, 14, 17, 20]) + rng.randrange(-1, 2)

    size = 10 ** rng.choice([10, 13, 16, 19])
    makers = [
        lambda: rng.randrange(size // 10, size),
        lambda: str(rng.randrange(size // 10, size)),
        lambda: rng.randrange(10 ** rng.randrange(1, 17)),
        edge,
        lambda: rng.uniform(-1, 1) * size,
        moment,
        lambda: rng.choice([True, "soon", "-5", "1e9", "12.5", "1_0", [1], 4.0, "4.0", "x" * 257]),
    ]
    # Columns of one kind take the quick paths, and mixed columns the careful ones.
    chosen = makers[seed : seed + 1] or makers
    rows = [("u", "i", None, 0)] * 500 + [tuple(rng.choice(chosen)() for _ in HEADER) for _ in range(1000)]
    expected, reasons = [], []
    for user, item, kind, when in rows:
        try:
            expected.append((to_id(user, "user"), to_id(item, "item"), to_type(kind), to_time_us(when)))
        except RejectedError as error:
            reasons.append(error.reason)
    with opened(write(as_json(rows))) as files:
        assert listed(files) == sorted(expected, key=lambda event: event[3])
        assert {reason: found.count for reason, found in files.rejections.items()} == {
            reason: reasons.count(reason) for reason in reasons
        }


BROKEN = {
    "empty": ("\n\n", "is empty"),
    "header only": ("user,item\n", "no rows"),
    "latin-1": (b"user,item\na,b\nZo\xeb,b\n", r"Zo\\xeb.*not text in utf-8.*files.encoding"),
    "utf-16": ("user,item\na,b\n".encode("utf-16"), "files.encoding=cp1252 or utf-16"),
    "cut gzip": (gzip.compress(b"user,item\n" + b"a,b\n" * 99)[:-9], "truncated"),
    "cut parquet": (b"PAR1\x15\x04\x15\x10", "Parquet data is truncated"),
    "open quote": ("user,item\n" + "a,b\n" * 600 + '"c,d\ne,f\n', "line 602: the quoting is broken"),
    "text after a quote": ('user,item\n"a\nb",c\n"d"x,e\n', "line 4: the quoting is broken"),
    "long line": ("user,item\na," + "b" * MAX_LINE_BYTES, "line 2: the line is over the limit"),
    "no user": ("who,item\na,b\n", "--set events.user=COLUMN"),
    "no header": ("1,2\n3,4\n", "--set events.user=1"),
    "no separator": ("1::2\n3::4\n", "--set files.separator=::"),
    "two items": ("user,sku,Product ID\na,b,c\n", "--set events.item=sku or --set 'events.item=Product ID'"),
    "one name twice": ("user,item,item\na,b,c\n", "--set events.item=2 or --set events.item=3"),
    "no good time": ("user,item,ts\na,b,soon\n", "line 2.*files.time_format"),
    "mixed dates": ("user,item,date\na,b,13/1/2026\na,b,1/13/2026\n", "line 3.*another order"),
    "cut json array": ('[{"user": "a", "item": "b"},\n{"user": "c", "item": "d"}\n', "JSON is truncated"),
    "cut wrapper": ('{"events": [\n{"user": "a", "item": "b"}\n', "JSON is truncated"),
    "indented objects": ('{\n "user": "a",\n "item": "b"\n}\n' * 2, "one event a line"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_an_unreadable_file_gets_a_message(write, case):
    content, message = BROKEN[case]
    with pytest.raises(InputError, match=rf"events\.csv.*{message}"):
        opened(write(content))


def test_bad_paths_and_settings(write, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        opened(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="holds no events"):
        opened(tmp_path)
    for values in ({"files.time_format": "%Q"}, {"files.separator": '"'}, {"events.type": "kind"}):
        with pytest.raises(InputError, match=next(iter(values))):
            opened(write("user,item\na,b\n"), values)


@pytest.mark.parametrize("name", ["e*", "e[v]ents.parquet", "event?.parquet", 'it\'s "x"'])
def test_a_name_means_that_very_file(write, parquet, name):
    meant = parquet("SELECT 'a' AS user, 'b' AS item").read_bytes()
    parquet("SELECT 'other' AS user, 'b' AS item")
    assert read(write(meant, name)) == read(write("user,item\na,b\n", name)) == [("a", "b", None, 0)]


def test_wide_cells_up_to_the_limit_are_read(write):
    rows = [("u", "i", "x" * (MAX_LINE_BYTES - 6), 1)] * 40
    assert len(read(write(as_csv(rows)))) == 40


def test_nothing_is_printed_or_left_behind(write, tmp_path, monkeypatch, capfd):
    (scratch := tmp_path / "scratch[1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    read(write("user,item\na,b\n"))
    with pytest.raises(InputError):
        opened(write("user,item\n,b\n"))
    assert not list(scratch.iterdir())
    assert capfd.readouterr() == ("", "")


RATINGS = {"events.user": 1, "events.item": 2, "events.type": 3, "events.timestamp": 4}


@pytest.mark.parametrize(
    ("pattern", "values", "rows", "rejected"),
    [
        ("2010-12-0?.csv", {}, 4012, 1205),
        ("clicks_hour_*.csv", {}, 3298, 0),
        ("u.data", RATINGS, 100_000, 0),
        ("ratings.dat", RATINGS | {"files.separator": "::"}, 5000, 0),
    ],
)
def test_logs_as_their_publishers_save_them(data_dir, pattern, values, rows, rejected):
    with opened(sorted((data_dir / "raw").glob(pattern)), values) as files:
        times = [event[3] for event in listed(files)]
        assert files.has_times
        assert times == sorted(times)
        assert (len(times), sum(found.count for found in files.rejections.values())) == (rows, rejected)


def test_markets_come_from_the_column_that_match_names(write):
    settings = Settings.parse({"lists": {"match": {"countries": "geo.country"}}})
    lines = '{"user": "a", "item": "b", "ts": 2, "geo": {"country": 49}}\n{"user": "c", "item": "d", "ts": 1}'
    paths = [write(lines, "1"), write("user,item,ts,Geo Country\ne,f,3,FR\n", "2"), write("user,item,ts\ng,h,4\n", "3")]
    with EventFiles(paths, settings) as files:
        assert [batch.markets for batch in files.batches(3)] == [[None, "49", "FR"], [None]]
        assert [warning for warning in files.warnings if "3 has no column 'geo.country'" in warning]
    with EventFiles(paths, Settings()) as files:
        assert next(files.batches()).markets == ()
