from bpr_stream.ingest.merge import Merge
from bpr_stream.records import Record


def merge_of(*partitions):
    merge = Merge()
    for number, times in enumerate(partitions):
        merge.buffers[number].extend(Record(time, number, offset, b"") for offset, time in enumerate(times))
    return merge


def times(records):
    return [record.time_ms for record in records]


def test_partitions_are_merged_by_time_and_each_keeps_its_order():
    assert times(merge_of([1, 5, 4], [2, 3, 9]).take(100, (), now_ms=10)) == [1, 2, 3, 5, 4, 9]


def test_it_waits_only_for_a_partition_that_lags():
    merge = merge_of([1, 2], [3, 4], [])
    assert merge.take(100, {2}, now_ms=10) == []
    assert times(merge.take(100, {0}, now_ms=10)) == [1, 2]
    assert times(merge.take(100, (), now_ms=10)) == [3, 4]


def test_a_record_from_the_future_holds_nothing_up():
    assert times(merge_of([1, 2099, 3], [2, 4]).take(100, (), now_ms=10)) == [1, 2099, 2, 3, 4]
