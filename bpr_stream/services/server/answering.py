"""Ranks the server's queries. It does so in the event loop, as most take less time than passing them to a thread."""

import asyncio

from msgspec import Struct

from bpr_stream.lists.item_fields import ItemFields
from bpr_stream.lists.page import answer_page
from bpr_stream.lists.query import Answer, Query
from bpr_stream.lists.query_fields import to_field_names
from bpr_stream.services.server.bodies import Body
from bpr_stream.services.server.copies import Copies
from bpr_stream.store.lists import published

_Batch = tuple[list[str | None], "asyncio.Future[list[Answer]]"]


class Answering:
    """Answers the routes' queries from the server's copies."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._batches = dict[tuple[str, int | None], _Batch]()

    async def answer(self, body: Body, now: float) -> Struct:
        """The rows of a page are made under one hold of the lock, so they see one state of the model."""
        queries = body.queries(now)
        if body.is_plain:
            answers = [await self._in_batch(queries[0])]
        else:
            with self._copies.held() as shards:
                answers = answer_page(queries, shards)
        fields = None
        if body.fields is not None:
            listed = [item for answer in answers for item in answer.items]
            with self._copies.held() as shards:  # each has the whole catalogue
                fields = ItemFields(shards.first.model, to_field_names(body.fields)).of(listed)
        return body.answer([published(answer, now) for answer in answers], fields)

    async def _in_batch(self, query: Query) -> Answer:
        """Plain queries for one list that have arrived together are ranked together. None waits for others to come."""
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
            with self._copies.held() as shards:
                answers.set_result(shards.answer(query._replace(owners=users)))
        except Exception as error:  # each request that waits raises it
            answers.set_exception(error)
