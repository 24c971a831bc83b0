"""Control messages, files of ids, and what is kept of an erasure."""

import numpy as np
import pytest

from bpr_stream.errors import InputError
from bpr_stream.events.control import as_message, read_control_ops
from bpr_stream.events.erasures import Erasures
from bpr_stream.files.id_lists import read_ids
from bpr_stream.model.table import Since
from bpr_stream.records import ControlOp, Record
from bpr_stream.settings import Settings


def record(value):
    return Record(5, 0, 0, value, "events.control")


@pytest.mark.parametrize(
    "op", [ControlOp("hide", "007"), ControlOp("erase", 'a "b"\n'), ControlOp("merge", "ann", "🍪")]
)
def test_a_control_message_comes_back_with_its_records_time(op):
    assert read_control_ops([record(as_message(op)[1]), record(None)]) == ([op._replace(time_us=5000)], [])


@pytest.mark.parametrize(
    "value", [b"[]", b'{"op": ["hide"]}', b'{"op": "hide", "user": "u"}', b'{"op": "merge", "user": "u", "from": 1.5}']
)
def test_a_malformed_control_message_is_rejected(value):
    ops, [(_, error)] = read_control_ops([record(value)])
    assert (ops, error.reason) == ([], "bad_order")


@pytest.mark.parametrize(
    "saved", [b'007\n"a,b"\nc d\n', b'\xef\xbb\xbf007\r\n\r\n"a,b"\r\n c d ', b'"007";;\n"a,b";;\n;;\nc d;;\n']
)
def test_a_file_of_ids_as_people_save_it(tmp_path, saved):
    (path := tmp_path / "ids.txt").write_bytes(saved)
    assert read_ids(path, "item", Settings()) == ["007", "a,b", "c d"]


@pytest.mark.parametrize(("line", "cause"), [("sku,3", "several columns"), ("x" * 257, "256")])
def test_a_bad_line_in_a_file_of_ids_is_named(tmp_path, line, cause):
    (path := tmp_path / "ids.txt").write_text(f"good\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_ids(path, "item", Settings())


def test_an_erasure_holds_up_to_its_time_and_keeps_no_id():
    erasures, restored = Erasures(), Erasures()
    erasures.add(["jane.doe"], 100)
    erasures.add(["jane.doe", "joe"], 50)
    restored.restore(arrays := erasures.dump(Since.START))
    assert not any(b"jane" in array.tobytes() for array in arrays.values())
    kept = restored.is_kept(["jane.doe", "jane.doe", "joe", "joe", "ann"], np.array([100, 101, 50, 60, 0]))
    assert kept.tolist() == [False, True, False, True, True]
