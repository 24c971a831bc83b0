"""Works beside the pages: it samples the services' vitals, and prepares each copy of the model that is loaded."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import Event

from bpr_stream.commands.console.conditions import offered_fields, read_column
from bpr_stream.commands.console.pulse import SAMPLE_SECONDS
from bpr_stream.commands.console.shop import Shop
from bpr_stream.errors import BprError
from bpr_stream.lists.make import Lists
from bpr_stream.model.model import Model
from bpr_stream.services.warm_up import compile_for_explaining
from bpr_stream.store.connection import REDIS_ERRORS

_REST_SECONDS = 0.1
_TURN_SECONDS = 0.001  # in which a page that waits can take the lock
_INDEXED_ROWS = 10_000  # at a time, as no page can read the model meanwhile
_READ_FIELDS = 12  # a form that names a further one waits for it to be read


class Sampling:
    """Takes the overview's samples, whether or not anyone looks."""

    NAME = "sampler"
    problem: str | None = None

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self.stepped_at = time.monotonic()

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            with suppress(BprError, *REDIS_ERRORS):  # the overview says it
                self._shop.pulse.sample(self._shop.stored())
            self.stepped_at = time.monotonic()
            stop.wait(SAMPLE_SECONDS)


class Preparing:
    """Indexes the titles, reads the fields that a form offers, and compiles, so that no page has to."""

    NAME = "console"

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._prepared: Callable[[], Model | None] = lambda: None  # weakly, so that a replaced copy is freed
        self.stepped_at = time.monotonic()

    @property
    def problem(self) -> str | None:
        return None if self._shop.is_ready else "starting"

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            has_more = self._prepare(stop)
            self.stepped_at = time.monotonic()
            stop.wait(_TURN_SECONDS if has_more else _REST_SECONDS)

    def _prepare(self, stop: Event) -> bool:
        """Does one piece. Returns whether more is to do."""
        shop = self._shop
        if not shop.copies.shards:
            return False
        with shop.copies.held() as shards:
            lists = shards.first
            if not shop.index.catch_up(lists.model, _INDEXED_ROWS):
                return True
        if self._prepared() is not lists.model:
            compile_for_explaining(lists.model.settings)
            self._read_columns(lists, stop)
            self._prepared = weakref.ref(lists.model)
            shop.is_ready = True
        return False

    def _read_columns(self, lists: Lists, stop: Event) -> None:
        for name, kind in list(offered_fields(lists.model).items())[:_READ_FIELDS]:
            with self._shop.copies.lock:
                if not stop.is_set():
                    read_column(lists.scopes.columns, name, kind)
