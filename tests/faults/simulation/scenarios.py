"""What is on the topics in each variant of the simulation, and in which round it arrives."""

import json
import random
import re
from typing import NamedTuple

from bpr_stream.model.enrolment import NOTICE_MS
from bpr_stream.records import Record

ITEMS = [f"i{number}" for number in range(14)]
LIST_SIZE = len(ITEMS) - 1  # room for all that a user has not had; by default a trending list would be longer
EVENTS_PER_ROUND = 12
FIRST_MS = 10_000  # the time of the first event; each of the others is a millisecond after the last
STARTED_AT, STOPPED_AT = 20, 100  # the offsets at which the experiment starts and stops
SOLD_OUT = {"i3", "i8"}  # in the end


class Scenario(NamedTuple):
    """`control` and `catalogue` have pairs of a round and a record, and `promotions` of a round and a model's name."""

    settings: dict
    control: tuple = ()
    catalogue: tuple = ()
    promotions: tuple = ()
    parts: int = 1  # of the readers of the model that is published in the end
    shards: int = 1
    has_standbys: bool = False  # one for each service, from the start
    drops: bool = False  # a second model, while its trainer and their standby are frozen
    saves_in_turns: bool = False  # with pages and turns so small that learning goes on during each checkpoint
    unsteady: tuple = ()  # the parts of the outcome that depend on which topic is read first

    @property
    def erases(self):
        return any(b"erase" in record.value for _, record in self.control)


def _events():
    """A log in which a list tells exactly which of its user's events it has seen.

    The first user brings in the whole catalogue, which fits in a list, and nobody has an item twice. Users come and
    go, so that a lost update is not mended by a later one.
    """
    chance, timed = random.Random(0), []
    for user in range(30):
        timed += [
            (user + 6 * chance.random(), f"user-{user:02}", item) for item in chance.sample(ITEMS, chance.randint(1, 6))
        ]
    pairs = [("first", item) for item in ITEMS] + [(user, item) for _, user, item in sorted(timed)]
    values = [json.dumps({"user": user, "item": item}).encode() for user, item in pairs]
    for value in b"not json", b"{}", b"[]", None, None:
        values.insert(chance.randrange(len(values)), value)
    return [Record(FIRST_MS + offset, 0, offset, value, "events") for offset, value in enumerate(values)]


def _topic(name, *messages):
    """Each message is a round, the offset of the event at which it takes effect, and its fields."""
    return tuple(
        (round_, Record(FIRST_MS + at - NOTICE_MS, 0, offset, json.dumps(fields).encode(), name))
        for offset, (round_, at, fields) in enumerate(messages)
    )


def _stock(round_, items, in_stock):
    return [(round_, 0, {"item": item, "in_stock": in_stock}) for item in items]


def of_shard(records, number, count):
    """The records of one partition, where users are spread over `count` of them."""
    values = [json.dumps({"user": f"first-{number}", "item": item}).encode() for item in ITEMS]
    first = [Record(FIRST_MS, 0, 0, value, "events") for value in values]
    own = first if number else []  # each shard needs a user who brings in the whole catalogue
    own += [record for record in records if _partition_of(record) % count == number]
    return [Record(record.time_ms, 0, offset, record.value, record.topic) for offset, record in enumerate(own)]


def _partition_of(record):
    user = re.search(rb"user-(\d+)", record.value or b"")
    return int(user[1]) if user else 0


EVENTS = _events()
_START = 0, STARTED_AT, {"op": "start_experiment", "experiment": "trial", "arms": {"model": 1, "popular": 1}}
_STOP = 5, STOPPED_AT, {"op": "stop_experiment", "experiment": "trial"}
ERASED = "user-02", "user-09"  # each after their last event
_ERASURES = [(round_, 10**5, {"op": "erase", "user": user}) for round_, user in zip((7, 9), ERASED, strict=True)]
_STOCK = *_stock(0, ITEMS, True), *_stock(4, ["i3", "i5"], False), *_stock(8, ["i8"], False), *_stock(11, ["i5"], True)

SCENARIOS = {
    "context": Scenario({}),
    "mf": Scenario({"model.kind": "mf"}),
    "sweeping": Scenario({"lists.sweep_cpu_share": 0.1}),
    "few users": Scenario({"limits.max_users": 8}),
    "few users and items": Scenario({"limits.max_users": 8, "limits.max_items": 10}),
    "experiment": Scenario({}, control=_topic("events.control", _START)),
    "stopped experiment": Scenario({}, control=_topic("events.control", _START, _STOP), unsteady=("model",)),
    "checkpoints in turns": Scenario({"limits.max_users": 8}, saves_in_turns=True),
    "erasures in turns": Scenario(
        {},
        control=_topic("events.control", *_ERASURES),
        saves_in_turns=True,
        unsteady=("model", "counts", "dead_letters"),
    ),
    "promotion": Scenario({}, promotions=((4, "v2"), (8, "default"), (12, "v2"))),
    "parts": Scenario({"limits.max_users": 8}, parts=2),
    "promotion of parts": Scenario({}, promotions=((4, "v2"), (8, "default"), (12, "v2")), parts=2),
    "standbys": Scenario({}, has_standbys=True),
    "shards": Scenario({}, shards=2, has_standbys=True),
    "promotion of shards": Scenario({}, promotions=((4, "v2"), (8, "default"), (12, "v2")), shards=2),
    "drop": Scenario({}, drops=True),
    "catalogue": Scenario(
        {"lists.where": {"in_stock": True}}, catalogue=_topic("events.catalogue", *_STOCK), unsteady=("model",)
    ),
}
