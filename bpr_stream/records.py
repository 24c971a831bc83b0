"""The plain records that travel between stages. An id is the user's text; a row is our dense integer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, Self, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

MAX_ID_BYTES = 256
NO_ROW = -1
NO_BASKET = 0  # also the time of every event in a file that has no times
LINE_VALUES = 16  # float32 values in a cache line; factors are padded with zeros to whole lines

# Which of a user's own items a list may hold. The last also leaves out every item that they have not had.
REPEAT_NONE, REPEAT_BY_TYPE, REPEAT_ALL, REPEAT_ONLY = range(4)
HAD_RULES = {"never": REPEAT_NONE, "allowed": REPEAT_ALL, "only": REPEAT_ONLY}  # by the setting `had`

FieldType = Literal["tags", "text", "number", "boolean", "time"]
Arrays = dict[str, NDArray[Any]]
Floats = NDArray[np.float32]
Rows = NDArray[np.int32]
Longs = NDArray[np.int64]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Records = NDArray[Any]  # a structured array
Vectors = NDArray[Any]  # an array of `row_type`


@cache
def row_type(width: int) -> np.dtype[Any]:
    """`width` float32 values as one element, so that kernels are compiled for that width."""
    return np.dtype([("values", np.float32, (width,))])


def as_vectors(matrix: Floats) -> Vectors:
    return matrix.view(row_type(matrix.shape[1]))[:, 0]


@dataclass(frozen=True, slots=True)
class RawEvents:
    """Readable events, oldest first, before the settings have weighed them or left any out."""

    users: Sequence[str]
    items: Sequence[str]
    types: Sequence[str | None]
    times_us: Longs  # Unix time in microseconds
    markets: Sequence[str | None] = ()  # each one's value at the path that `lists.match` names; empty with no such path
    values: Sequence[float] = ()  # each one's revenue, or NaN for what is no number; empty without `events.value`
    ids: Sequence[str | None] = ()  # the id of each one's message; empty without `events.id`
    merges: Sequence[tuple[int, "ControlOp"]] = ()  # from files: each with how many of the events came before it

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, part: slice) -> Self:
        """Some of the events, without the merges."""
        columns = self.users[part], self.items[part], self.types[part], self.times_us[part]
        return type(self)(*columns, self.markets[part], self.values[part], self.ids[part])


@dataclass(frozen=True, slots=True)
class Events:
    """Events to learn, oldest first. A weight below zero is a dislike."""

    users: Sequence[str]
    items: Sequence[str]
    weights: Floats
    repeatable: Flags  # whether `lists.repeats` names the event's type
    times_us: Longs
    markets: Sequence[str | None] = ()
    # A user's events with the same number are one basket. It is empty if no type counts for `lists.together`.
    baskets: Longs = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(
            self.users[part],
            self.items[part],
            self.weights[part],
            self.repeatable[part],
            self.times_us[part],
            self.markets[part],
            self.baskets[part],
        )


@dataclass(frozen=True, slots=True)
class Impressions:
    """Items that were shown to users, oldest first, and where each stands among the events that came with them."""

    users: Sequence[str] = ()
    items: Sequence[str] = ()
    times_us: Longs = field(default_factory=lambda: np.empty(0, np.int64))
    positions: Longs = field(default_factory=lambda: np.empty(0, np.int64))  # how many of the events came before

    def __len__(self) -> int:
        return len(self.users)

    def part(self, start: int, stop: int, first_event: int) -> Self:
        """Some of them, for the events from `first_event` on."""
        part = slice(start, stop)
        return type(self)(self.users[part], self.items[part], self.times_us[part], self.positions[part] - first_event)


NO_IMPRESSIONS = Impressions()


@dataclass(frozen=True, slots=True)
class TypedEvents:
    """Events of the types that some list's `had` names, oldest first. Those that have a weight are learned as well."""

    names: tuple[str, ...] = ()
    users: Sequence[str] = ()
    items: Sequence[str] = ()
    types: Longs = field(default_factory=lambda: np.empty(0, np.int64))  # positions among `names`
    times_us: Longs = field(default_factory=lambda: np.empty(0, np.int64))  # 0 where there is none
    # How many of the events that are learned came before it, or are itself.
    positions: Longs = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.users)

    def part(self, start: int, stop: int, first_event: int) -> Self:
        """Some of them, for the events from `first_event` on."""
        part = slice(start, stop)
        columns = self.users[part], self.items[part], self.types[part], self.times_us[part]
        return type(self)(self.names, *columns, self.positions[part] - first_event)


NO_TYPED_EVENTS = TypedEvents()


class Payment(NamedTuple):
    """Revenue that no learned event carries, such as a refund with no weight, or the total on an ignored line."""

    position: int  # how many of the events that it came with were before it
    user: str
    type: str | None
    value: float  # below 0 for a refund, and NaN for what is no number
    record_time_ms: int


class Fatigue(NamedTuple):
    """An item that is shown to a user `after` times with no click rests for them."""

    after: int
    rest_seconds: int


# How often an explored item is offered to one user. With `explore` and no `fatigue`, impressions are counted by it.
# Its rest is longer than any that the settings allow.
EXPLORING = Fatigue(3, 2**30)


class Shard(NamedTuple):
    """The partitions p with p % `of` == `number`."""

    number: int = 0
    of: int = 1


class TrendReport(msgspec.Struct, frozen=True):
    """What one shard adds to one trending list."""

    nominees: list[str]
    known: list[str]  # those of every shard's nominees that this one has counted
    items: bytes  # their records as they stand now
    weights: bytes  # the blend's


class HistoryPart(NamedTuple):
    """As much of a merged user's history as one shard has."""

    consumed_at: int
    items: list[str]
    flags: bytes
    shown: tuple[tuple[int, str, int, int], ...] = ()  # a tally's position, an item, its count and its time
    typed: tuple[tuple[str, str, int], ...] = ()  # an item, an event's type and its time


class PartitionEnd(NamedTuple):
    """The offset that follows a partition's last record, at some moment."""

    topic: str
    topic_id: str
    partition: int
    offset: int


ArmKind = Literal["model", "trending", "popular", "list", "none"]
HOLDOUT = "none"  # the kind of the arm whose lists are empty, which is also its name and their source


class Arm(NamedTuple):
    """One of the lists that an experiment compares, and its weight in the split of the users."""

    name: str
    weight: float

    @property
    def kind(self) -> ArmKind:
        return cast(ArmKind, self.name.partition(":")[0])

    @property
    def source(self) -> str:
        """The NAME of `list:NAME` or `model:NAME`; else empty."""
        return self.name.partition(":")[2]


class ControlOp(NamedTuple):
    """What a control message asks for: `hide` or `show` an item, `erase` a user, or `merge` `alias` into a user.

    The id of `start_experiment`, `stop_experiment` and `delete_experiment` is the experiment's name.
    """

    action: str
    id: str
    alias: str = ""
    time_us: int = 0
    arms: tuple[Arm, ...] = ()
    goal: str | None = None
    ends: tuple[PartitionEnd, ...] = ()  # of an erasure: where the event topics ended when it was sent
    login_us: int | None = None  # of a merge that comes from a login event: the time of that record


class ItemUpdate(NamedTuple):
    """What one catalogue topic now says of an item."""

    id: str
    fields: dict[str, Any] | None  # None removes them
    part: int = 0  # the topic's position in `catalogue.topic`


class Record(msgspec.Struct, gc=False):
    """A Kafka message and its offset. The garbage collector does not track it, as a backlog buffers very many."""

    time_ms: int
    partition: int
    offset: int
    value: bytes | None
    topic: str = ""
    headers: Any = None  # (name, value) pairs; read only where a schema registry may need them
    key: bytes | None = None  # read only from the catalogue's topics


@dataclass(slots=True)
class TopicOffsets:
    """How far a topic has been consumed."""

    topic_id: str
    offsets: dict[int, int]  # the next to read, by partition


def distinct_rows(rows: Rows) -> Rows:
    """In order, and without NO_ROW. It sorts, where `np.unique` hashes and takes many times as long."""
    ordered = np.sort(rows)
    distinct: Rows = ordered[np.diff(ordered, prepend=np.int32(NO_ROW)) != 0]
    return distinct
