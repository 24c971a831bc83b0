"""A table of events teaches a model what the same rows in a file would."""

import uuid
import warnings
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.events.selection import Selection
from bpr_stream.files.event_files import EventFiles
from bpr_stream.files.frame_events import read_frame
from bpr_stream.settings import Settings
from tests.support.models import state_bytes, stream

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
NOON = datetime(2025, 3, 14, 12)
IDS = {"user": ["a", "b", "c"], "item": ["x", "y", "z"]}
MARKETS = {"lists": {"match": {"countries": "place.country"}}}

every_library = pytest.mark.parametrize("table", LIBRARIES.values(), ids=LIBRARIES)


def rows(events):
    types, markets = (each or [None] * len(events.users) for each in (events.types, events.markets))
    return list(zip(events.users, events.items, types, events.times_us.tolist(), markets, strict=True))


def read(frame, settings=None):
    return rows(read_frame(frame, Settings.parse(settings or {})))


def read_file(path, settings=None):
    with EventFiles([path], Settings.parse(settings or {})) as files:
        assert not files.rejections
        return [row for batch in files.batches() for row in rows(batch)]


def hours(*counts, start=NOON):
    return [start + timedelta(hours=count) for count in counts]


def unix_us(moment):
    return int(moment.replace(tzinfo=UTC).timestamp()) * 10**6


CASES = {
    "guessed names": ({"Customer ID": [3, 2, 1], "StockCode": ["007", "é", "1E5"], "InvoiceDate": hours(2, 1, 1)}, {}),
    "no time": (IDS, {}),
    "floats for ids": ({"user": [17850.0, 2.0, 2.0**52], "item": [1.0, 2.0, 3.0]}, {}),
    "zones": (IDS | {"ts": hours(3, 1, 2, start=NOON.replace(tzinfo=timezone(timedelta(hours=9))))}, {}),
    "dates": (IDS | {"date": [date(2025, 3, day) for day in (3, 1, 2)]}, {}),
    "near 1970": (IDS | {"ts": hours(3, -1, 2, start=datetime(1970, 1, 1))}, {}),
    "Unix times": (IDS | {"ts": [1_700_000_002_000, 1_700_000_001_500, 1_700_000_001_000]}, {}),
    "fractions": (IDS | {"ts": [1_700_000_002.5, 1_700_000_002.25, 1_700_000_001.0]}, {}),
    "day first": (IDS | {"date": ["01/02/2025", "13/01/2025", "02/01/2025"]}, {}),
    "a format": (IDS | {"date": [20250303, 20250301, 20250302]}, {"files": {"time_format": "%Y%m%d"}}),
    "ratings": (IDS | {"rating": [4.0, None, 4.5]}, {}),
    "no types": (IDS | {"event": [None, "", "view"]}, {}),
    "decimals": ({"user": [Decimal(1), Decimal(2), Decimal(30)], "item": [b"x", b"y", "é".encode()]}, {}),
    "fallback": (IDS | {"login": [None, "undefined", "cy"]}, {"events": {"user": ["login", "user"]}}),
    "by number": (IDS | {"ts": hours(3, 2, 1)}, {"events": {"user": 2, "item": 1, "timestamp": []}}),
    "markets": (IDS | {"place.country": ["DE", None, "null"], "ts": hours(3, 2, 1)}, MARKETS),
}


@every_library
@pytest.mark.parametrize("case", CASES)
def test_a_table_gives_the_events_of_its_parquet_file(table, case, tmp_path):
    columns, settings = CASES[case]
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / "events.parquet")
    assert read(table(columns), settings) == read_file(path, settings)


def test_a_csv_file_that_pandas_has_read_gives_the_files_events(tmp_path):
    (path := tmp_path / "events.csv").write_text(
        "visitorid,itemid,event,timestamp,place.country\n"
        "17850,5,view,2025-03-14 12:00:01,276\n12,6,,2025-03-14 12:00:00,\n17850,7,buy,2025-03-14 12:00:00,250\n"
    )
    frame = pd.read_csv(path).astype({"visitorid": float})
    typed = frame.astype({"event": "category", "itemid": "category", "timestamp": "datetime64[ns]"})
    variants = frame, typed, frame.convert_dtypes(), typed.convert_dtypes(dtype_backend="pyarrow"), typed.astype(object)
    for each in *variants, typed.set_index(["timestamp", "visitorid"]), pl.from_pandas(typed).lazy(), pa.table(typed):
        assert read(each, MARKETS) == read_file(path, MARKETS)


def test_each_librarys_own_types_are_read():
    expected = [("a", "x", "4.1", 0, "DE"), ("b", "y", None, 0, None), ("c", "z", None, 0, None)]
    columns = IDS | {"rating": np.array([4.1, np.nan, np.nan], np.float32)}
    nested = columns | {"place": [{"country": "DE"}, {"country": None}, None]}
    assert read(pa.table(nested), MARKETS) == expected
    assert read(pl.DataFrame(nested).cast({"user": pl.Categorical, "item": pl.Enum(IDS["item"])}), MARKETS) == expected
    assert read(pd.DataFrame(columns | {"place.country": ["DE", pd.NA, np.nan]}), MARKETS) == expected
    mixed = pd.DataFrame([[np.int64(1), uuid.UUID(int=7)], ["ann", 8.0]])
    assert [row[:2] for row in read(mixed, {"events": {"user": 1, "item": 2}})] == [
        ("1", str(uuid.UUID(int=7))),
        ("ann", "8"),
    ]


@every_library
def test_a_model_learns_a_shuffled_table_as_it_would_its_events_in_order(table):
    (users, items), order = stream(900), np.random.default_rng(0).permutation(900)
    types, markets = ["view", "buy", "ping"] * 300, ["DE", None] * 450
    settings = {"events": {"weights": {"view": 1, "buy": 3}}, **MARKETS}
    columns = {"user": users, "sku": items, "event": types, "place.country": markets, "ts": hours(*range(900))}
    ours, theirs = Recommender(settings), Recommender(settings)
    ours.learn(table({name: [cells[row] for row in order] for name, cells in columns.items()}))
    theirs.learn(users=users, items=items, types=types, markets=markets)
    assert state_bytes(ours) == state_bytes(theirs) != state_bytes(Recommender(settings))


@every_library
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"user": [1.0, None, 3.0]}, "Row 1, counting from 0: The row has no user. Nothing was learned. Drop"),
        ({"user": ["a", "b", ""], "cookie_id": [1, 2, 3]}, "Row 2, .* To take 'cookie_id' .* In Python"),
        ({"item": [1.0, 2.0, 2.5]}, "Row 2, .* item id 2.5 is neither"),
        ({"item": [1.0, 2.0**53, 3.0]}, "Row 1, .* read it as text"),
        ({"item": np.array([1, 2, 2**24 + 1], np.float32)}, "Row 2, .* read it as text"),
        ({"item": ["x", "y" * 257, "z"]}, "Row 1, .* 257 bytes"),
        ({"item": [["x"], ["y"], ["z"]]}, "Row 0, .* neither text nor a whole number"),
        ({"ts": [NOON, NOON, None]}, "Row 2, .* no timestamp"),
        ({"ts": ["2025-03-14", "soon", "2025-03-14"]}, "Row 1, .* 'soon' is not a time"),
        ({"ts": ["01/02/2025"] * 3}, "is ambiguous.* files.time_format"),
        ({"ts": hours(1, 2, 3), "time": hours(1, 2, 3)}, "The table: the timestamp could be any of 'ts', 'time'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_learned(table, columns, message):
    model = Recommender()
    with pytest.raises(BprError, match=message):
        model.learn(table(IDS | columns))
    assert state_bytes(model) == state_bytes(Recommender())


def test_a_rows_number_is_its_position_whatever_the_index_and_the_times():
    count = 50_000
    frame = pd.DataFrame({"user": 1.0, "item": 2, "ts": 1_700_000_000 - np.arange(count)}, np.arange(count)[::-1])
    frame.iloc[[45_678, 49_000], 0] = np.nan
    with pytest.raises(BprError, match="Row 45678,"):
        Recommender().learn(frame)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": ["ann"]}, "Expected users and items, or one .* table, but got one list"),
        ({"users": pd.DataFrame({"who": [1], "item": [2]})}, "no column looks like the user.* In Python"),
        ({"users": pd.DataFrame([[1, 2, 3]], columns=["user", "item", "item"])}, "the same name"),
        ({"users": pd.DataFrame(IDS), "types": ["view"] * 3}, "among its columns"),
        ({"users": pd.DataFrame(IDS), "baskets": [1]}, "3 rows, but 1 baskets"),
        ({"users": pd.DataFrame(IDS), "baskets": "order"}, "baskets is 'order', but the columns are 'user', 'item'"),
        ({"users": pd.DataFrame(IDS), "baskets": [1, 2, 2.5]}, "Row 2, .* basket id 2.5"),
    ],
)
def test_what_is_no_table_of_events_is_refused(arguments, message):
    with pytest.raises(BprError, match=message):
        Recommender().learn(**arguments)


@every_library
def test_a_table_with_no_rows_teaches_nothing(table):
    model = Recommender()
    with warnings.catch_warnings(action="error"):
        model.learn(table(IDS | {"ts": hours(1, 2, 3, start=NOON.replace(tzinfo=UTC))})[:0])
    assert model.recommend("a") == []


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"when": hours(3, 2, 1)}, {}, "the column 'when' seems to hold times"),
        ({"date": [3, 2, 1]}, {}, "Every time falls in 1970"),
        ({}, MARKETS, "has no column 'place.country'"),
        ({}, {"events": {"weights": {"view": 1}}}, "None of these events is learned"),
    ],
)
def test_a_table_gets_a_files_warnings(columns, settings, message):
    with pytest.warns(UserWarning, match=message) as caught:
        Recommender(settings).learn(pd.DataFrame(IDS | columns))
    assert [each.filename for each in caught] == [__file__]


@every_library
def test_a_basket_is_one_users_rows_of_one_time_unless_the_caller_says_otherwise(table):
    columns = {"user": list("abaab"), "item": list("vwxyz"), "order": [7.0, None, 8.0, 7.0, 9.0]}
    frame = table(columns | {"ts": hours(2, 1, 1, 2, 2)})
    found = read_frame(frame, Settings.parse({"lists": {"together": True}}))
    assert (found.items, found.baskets) == (list("wxvyz"), [str(time_us) for time_us in found.times_us])
    for own in "order", frame["order"], np.array([7, np.nan, 8, 7, 9]), iter(["7", None, 8, 7, 9]):
        assert read_frame(frame, Settings(), own).baskets == [None, "8", "7", "7", "9"]
    assert read_frame(table(columns), Settings()).baskets is None


def test_a_table_teaches_what_is_bought_together_as_its_file_does(tmp_path):
    (users, items), settings = stream(200), Settings.parse({"lists": {"together": "buy"}})
    orders = pd.DataFrame({"user": users, "ts": hours(*range(200)), "event": ["buy", "buy", "buy", "view"] * 50})
    frame = pd.concat([orders.assign(item=items), orders.assign(item=[f"lid for {item}" for item in items])])
    frame.to_csv(path := tmp_path / "orders.csv", index=False)
    whole, in_pieces, from_file = (Recommender(settings) for _ in range(3))
    whole.learn(frame)
    for start in range(0, 400, 7):
        in_pieces.learn(frame.sort_values("ts", kind="stable")[start : start + 7])
    with EventFiles([path], settings) as files:
        for batch in files.batches():
            from_file.learn_events(Selection(settings).apply(batch)[0])
    assert whole._model.baskets.clock == 300
    assert state_bytes(whole) == state_bytes(in_pieces)
    theirs = state_bytes(from_file)
    differing = [name for name, value in state_bytes(whole).items() if value != theirs[name]]
    assert all(name.endswith("basket") for name in differing)  # the numbers by which baskets are told apart
