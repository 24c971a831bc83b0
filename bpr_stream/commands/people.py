"""Finds the one shard that lists each user, and the other shards' parts of a merged user's history.

Readers exchange such parts through Redis, but those expire with the lists. So they are gathered here from the shards'
own models, into a temporary database on disk.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.lists.shards import TrendSurvey, history_part
from bpr_stream.lists.vectors import known_users
from bpr_stream.model.model import Model
from bpr_stream.records import HistoryPart, TrendReport

_TABLES = """
CREATE TABLE people (user TEXT PRIMARY KEY, shard INTEGER, consumed_at INTEGER) WITHOUT ROWID;
CREATE TABLE parts (user TEXT, shard INTEGER, part BLOB, PRIMARY KEY (user, shard));
"""
_ADD_PERSON = """
INSERT INTO people VALUES (?, ?, ?) ON CONFLICT (user) DO UPDATE
SET shard = excluded.shard, consumed_at = excluded.consumed_at WHERE excluded.consumed_at > consumed_at
"""
_decode_part = msgspec.msgpack.Decoder(HistoryPart).decode


class People:
    """Add every shard before asking. A user belongs to the shard that had their latest event."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(_TABLES)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM people").fetchone()[0])

    def add(self, shard: int, model: Model) -> None:
        users = known_users(model)
        texts = model.user_ids.texts
        times = model.consumed_at.data
        merged = (user for user in map(int, users) if model.aliases.of(user)) if model.aliases else ()
        self._db.executemany(_ADD_PERSON, ((texts[user], shard, int(times[user])) for user in users))
        self._db.executemany(
            "INSERT INTO parts VALUES (?, ?, ?)",
            ((texts[user], shard, msgspec.msgpack.encode(history_part(model, user))) for user in merged),
        )

    def of_shard(self, shard: int, size: int) -> Iterator[list[str]]:
        """Their ids, that many at a time."""
        self._db.execute("CREATE INDEX IF NOT EXISTS by_shard ON people (shard)")
        cursor = self._db.execute("SELECT user FROM people WHERE shard = ?", [shard])
        while found := cursor.fetchmany(size):
            yield [user_id for (user_id,) in found]

    def other_than(self, shard: int) -> "_OtherShards":
        return _OtherShards(self._db, shard)


class _OtherShards:
    def __init__(self, db: sqlite3.Connection, shard: int) -> None:
        self._db = db
        self._shard = shard

    def others_parts(self, user_ids: Sequence[str]) -> list[list[HistoryPart]]:
        query = "SELECT part FROM parts WHERE user = ? AND shard != ? ORDER BY shard"
        found = (self._db.execute(query, [user_id, self._shard]) for user_id in user_ids)
        return [[_decode_part(part) for (part,) in rows] for rows in found]

    def trend_reports(self, survey: TrendSurvey) -> list[TrendReport]:
        """An export lists no newcomers, so it keeps no counts."""
        return []


@contextmanager
def temporary_people() -> Iterator[People]:
    try:
        with closing(sqlite3.connect("")) as db:  # with no name, SQLite uses a file that it deletes itself
            yield People(db)
    except sqlite3.OperationalError as error:
        raise InputError(f"The shards' users cannot be compared: {error}. Point TMPDIR at a disk with room.") from None
