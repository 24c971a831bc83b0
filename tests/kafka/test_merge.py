import heapq

from hypothesis import given
from hypothesis import strategies as st

from bpr_stream.kafka.merge import Merge
from bpr_stream.records import Record


def records_of(number, times):
    return [Record(time, number, offset, b"") for offset, time in enumerate(times)]


def merge_of(*partitions):
    merge = Merge()
    for number, times in enumerate(partitions):
        merge.buffers["t", number].add(records_of(number, times), now_ms=10)
    return merge


def times(records):
    return [record.time_ms for record in records]


def test_partitions_are_merged_by_time_and_each_keeps_its_order():
    assert times(merge_of([1, 5, 4], [2, 3, 9]).take(100, ())) == [1, 2, 3, 5, 4, 9]


def test_it_waits_only_for_a_partition_that_lags():
    merge = merge_of([1, 2], [3, 4], [])
    assert merge.take(100, {("t", 2)}) == []
    assert times(merge.take(100, {("t", 0)})) == [1, 2]
    assert times(merge.take(100, ())) == [3, 4]


def test_a_record_from_the_future_holds_nothing_up():
    assert times(merge_of([1, 2099, 3], [2, 4]).take(100, ())) == [1, 2099, 2, 3, 4]


@given(st.lists(st.lists(st.integers(0, 6), max_size=9), min_size=1, max_size=4), st.integers(1, 9), st.randoms())
def test_the_order_is_a_heaps_however_the_records_arrive_and_are_taken(partitions, limit, chance):
    waiting = {("t", number): records_of(number, each) for number, each in enumerate(partitions)}
    expected = list(heapq.merge(*waiting.values(), key=lambda record: record.time_ms))
    merge, taken = Merge(), []
    while lagging := [key for key, records in waiting.items() if records]:
        while batch := merge.take(limit, lagging):
            assert len(batch) <= limit
            taken += batch
        key, count = chance.choice(lagging), chance.randint(1, 4)
        merge.buffers[key].add(waiting[key][:count], now_ms=10)
        del waiting[key][:count]
    while batch := merge.take(limit, ()):
        taken += batch
    assert taken == expected
