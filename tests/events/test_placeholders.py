"""Ids that stand for "no id"."""

import json

import pytest

from bpr_stream.events.mapper import Mapper
from bpr_stream.events.values import is_placeholder
from bpr_stream.records import Record
from bpr_stream.settings import Settings

PLACEHOLDERS = [
    *("undefined", "null", "NULL", "None", "NaN", "(not set)", "\\N", "[object Object]", " Null "),
    "00000000-0000-0000-0000-000000000000",
]


def mapped(*messages, **events):
    records = [Record(1, 0, offset, json.dumps(message).encode()) for offset, message in enumerate(messages)]
    return Mapper(Settings.parse({"events": events})).map(records)


@pytest.mark.parametrize("id_", ["NA", "0", "nullable", "ann", "00000000-0000-0000-0000-000000000007", 0, None, []])
def test_other_ids_are_no_placeholders(id_):
    assert not is_placeholder(id_)


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_nothing_is_merged_into_or_from_a_placeholder(placeholder):
    result = mapped(
        {"type": "identify", "userId": placeholder, "anonymousId": "cookie-a"},
        {"type": "identify", "userId": "ann", "anonymousId": placeholder},
        {"type": "alias", "userId": "bob", "previousId": placeholder},
        {"type": "identify", "userId": "cyd", "anonymousId": "cookie-c"},
        preset="segment",
        merge_identities=True,
    )
    assert [op[:3] for _, op in result.merges] == [("merge", "cyd", "cookie-c")]
    assert (result.ignored, result.rejected) == (4, [])
