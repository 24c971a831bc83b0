import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bpr_stream.events.decoding import MAX_MESSAGE_BYTES, MAX_NESTING
from bpr_stream.events.mapper import Mapper
from bpr_stream.records import Record
from bpr_stream.settings import Settings

NOON_US = 1_772_366_400_000_000


def mapped(*values, **events):
    records = [Record(1234, 0, offset, value) for offset, value in enumerate(values)]
    return Mapper(Settings.parse({"events": events})).map(records)


def message(**fields):
    return json.dumps({"user": "u", "item": "i"} | fields).encode()


def nested(depth):
    return b'{"user":"u","item":"i","x":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize(
    ("value", "expected"), [("007", "007"), (42, "42"), (42.0, "42"), (-1, "-1"), (2**64, str(2**64)), ("😀\n", "😀\n")]
)
def test_ids_become_text(value, expected):
    assert list(mapped(message(item=value)).events.items) == [expected]


@pytest.mark.parametrize(
    "timestamp",
    [
        *("2026-03-01T12:00:00Z", "2026-03-01T12:00:00", "2026-03-01T13:00:00+01:00", "1772366400"),
        *(1772366400, 1772366400.0, 1772366400000, 1772366400000000, 1772366400000000000),
    ],
)
def test_every_spelling_of_a_time(timestamp):
    assert mapped(message(timestamp=timestamp)).events.times_us.tolist() == [NOON_US]


def test_without_a_timestamp_the_records_own_time_counts():
    assert mapped(message()).events.times_us.tolist() == [1_234_000]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "not_json"),
        (b"{", "not_json"),
        (b'{"user":"\xff","item":"i"}', "not_json"),
        (b'{"user":"\\ud800","item":"i"}', "not_json"),
        (b'{"user":"u","item":"i","event":"\\udc00"}', "not_json"),
        (b'{"user":"u","item":"i","x":{"\\ud800":1}}', "not_json"),
        (b'{"user":"u","item":"i","x":["\xed\xa0\x80"]}', "not_json"),
        (b'{"user":NaN,"item":"i"}', "not_json"),
        (b'{"user":1e999,"item":"i"}', "not_json"),
        (message() + message(), "not_json"),
        pytest.param(b'{"user":"u","item":' + b"9" * 100_000 + b"}", "not_json", id="huge integer"),
        pytest.param(b'{"a":' * 100_000, "too_deep", id="deep and unclosed"),
        (b"[1]", "not_an_object"),
        (b"null", "not_an_object"),
        (message(user=2.0**53), "bad_user"),
        (message(item="é" * 129), "bad_item"),
        (message(timestamp=True), "bad_timestamp"),
        (message(timestamp="²"), "bad_timestamp"),
        (message(timestamp=10**400), "bad_timestamp"),
        pytest.param(message(timestamp="9" * 5000), "bad_timestamp", id="huge time as text"),
        (b'{"item":"i"}', "missing_user"),
        (message(item=None), "missing_item"),
        (message(item=""), "missing_item"),
        (message(user=1.5), "bad_user"),
        (message(user=True), "bad_user"),
        (message(item=["a"]), "bad_item"),
        (message(item="x" * 257), "bad_item"),
        (message(item=10**300), "bad_item"),
        (message(event={}), "bad_type"),
        (message(timestamp="yesterday"), "bad_timestamp"),
        (message(timestamp=1e300), "bad_timestamp"),
        pytest.param(nested(MAX_NESTING + 1), "too_deep", id="just too deep"),
        pytest.param(nested(100_000), "too_deep", id="far too deep"),
        pytest.param(message(x="x" * MAX_MESSAGE_BYTES), "too_large", id="too large"),
    ],
)
def test_an_unreadable_message_is_rejected_by_reason_and_its_neighbours_are_learned(value, reason):
    result = mapped(message(), value, nested(MAX_NESTING))
    assert [(record.offset, error.reason) for record, error in result.rejected] == [(1, reason)]
    assert (len(result.events), result.ignored) == (2, 0)


def test_tombstones_and_what_the_settings_leave_out_are_ignored():
    values = [None, message(event="scroll"), message(event="buy", user="bot"), message(event="buy", item=7)]
    result = mapped(*values, message(event="buy"), weights={"buy": 3}, ignore_users=["bot"], ignore_items=[7])
    assert (result.ignored, result.rejected, result.events.weights.tolist()) == (4, [], [3.0])


def test_the_first_path_with_a_value_counts():
    values = [b'{"id":null,"anon":"a","p":{"sku":"x"}}', b'{"id":"known","anon":"a","p":{"sku":"y"}}']
    events = mapped(*values, user=["id", "anon"], item="p.sku").events
    assert list(zip(events.users, events.items, strict=True)) == [("a", "x"), ("known", "y")]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
TOKENS = st.sampled_from([b'"', b"\\", b"\\ud800", b"\\u0000", b"[", b"{", b"}", b",", b"-", b".", b"e99", b"\xff"])
MESSAGES = st.dictionaries(st.sampled_from(["user", "item", "event", "timestamp"]), JSON).map(lambda f: message(**f))


@given(st.lists(st.none() | st.binary() | MESSAGES, max_size=8))
def test_any_message_has_exactly_one_outcome(values):
    result = mapped(*values)
    assert result.ignored == values.count(None)
    assert len(result.events) + result.ignored + len(result.rejected) == len(values)
    assert all(1 <= len(text.encode()) <= 256 for text in (*result.events.users, *result.events.items))
    assert all(0 < len(str(error).encode()) < 400 for _, error in result.rejected)


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 3), st.binary(max_size=3) | TOKENS), max_size=3))
@settings(max_examples=500)
def test_a_damaged_message_is_rejected_or_read_as_the_standard_library_reads_it(edits):
    value = message(user="u1", item="sku-9", event="click", timestamp=1772366400)
    for place, length, insert in edits:
        value = value[:place] + insert + value[place + length :]
    result = mapped(value)
    assert len(result.events) + len(result.rejected) == 1
    if not result.rejected:
        assert [*result.events.users, *result.events.items] == [json.loads(value)[key] for key in ("user", "item")]


IDS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=64) | st.integers(-(10**200), 10**200)


@given(IDS, IDS, st.booleans(), JSON.filter(lambda value: "\\ud" not in json.dumps(value)))
def test_valid_ids_are_kept_exactly_whatever_else_the_message_holds(user, item, escaped, other):
    other = json.loads(json.dumps(other), parse_constant=str)
    events = mapped(json.dumps({"x": other, "user": user, "item": item}, ensure_ascii=escaped).encode()).events
    assert (*events.users, *events.items) == (str(user), str(item))


@given(st.integers(-(2**63), 2**63 - 1), st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False))
@example(2**63 - 1, None)
@example(0, 10**20 - 1)
def test_no_time_of_a_record_or_an_event_overflows(time_ms, timestamp):
    result = Mapper(Settings()).map([Record(time_ms, 0, 0, message(timestamp=timestamp))])
    assert len(result.events) == (timestamp is None or abs(timestamp) < 10**20)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.sampled_from(["", "a", "null", 1.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "user"]), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.lists(st.fixed_dictionaries({"user": st.just("u"), "a": json_values, "b": json_values}), max_size=4))
def test_reading_only_the_configured_paths_gives_what_reading_all_would(messages):
    values = [json.dumps(each).encode() for each in messages] + [message()]
    records = [Record(1234, 0, offset, value) for offset, value in enumerate(values)]
    events = {"item": ["item", "a.b", "a[*].a", "a.a[1]", "b[*].b[*]"], "type": ["b.a"]}
    partial, whole = (Mapper(Settings.parse({"events": events})) for _ in range(2))
    whole._parse = json.loads

    def outcome(mapper):
        found = mapper.map(records)
        return (
            list(found.events.items),
            found.types,
            [(record.offset, error.reason) for record, error in found.rejected],
        )

    assert outcome(partial) == outcome(whole)
