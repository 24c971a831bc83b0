"""Ranks the server's queries. It does so in the event loop, as most take less time than passing them to a thread."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from bpr_stream.errors import BprError
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.query import Answer, Query
from bpr_stream.services.server.bodies import Recommend, Together
from bpr_stream.services.server.copies import Copies

_Batch = tuple[list[str | None], "asyncio.Future[list[Answer]]"]


class NoModelError(BprError):
    """A query has come before the server has loaded a model."""

    def __init__(self) -> None:
        super().__init__("No model is loaded yet. The server's log says why.")


class Answering:
    """Answers the routes' queries from the server's copies."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._batches = dict[tuple[str, int | None], _Batch]()

    async def answer(self, body: Recommend | Together, query: Query) -> Answer:
        """Plain queries for one list that have arrived together are ranked together. None waits for others to come."""
        if isinstance(body, Together) or not body.is_plain:
            with self._shards() as shards:
                return shards.answer(query)[0]
        key = (query.list_name, query.n)
        if key not in self._batches:
            loop = asyncio.get_running_loop()
            self._batches[key] = [], loop.create_future()
            loop.call_soon(self._answer_batch, key, query)
        users, answers = self._batches[key]
        place = len(users)
        users.extend(query.owners)
        return (await answers)[place]

    def _answer_batch(self, key: tuple[str, int | None], query: Query) -> None:
        users, answers = self._batches.pop(key)
        try:
            with self._shards() as shards:
                answers.set_result(shards.answer(query._replace(owners=users)))
        except Exception as error:  # each request that waits raises it
            answers.set_exception(error)

    @contextmanager
    def _shards(self) -> Iterator[AllShards]:
        with self._copies.lock:
            if not self._copies.shards:
                raise NoModelError
            yield self._copies.shards
