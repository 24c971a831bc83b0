"""Holds all that the console's screens read: the live copy of the model, Redis, and what is kept of slow reads."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from bpr_stream.attribution.reach import ListCounts
from bpr_stream.attribution.report import RowReport
from bpr_stream.commands.console.pulse import Pulse
from bpr_stream.commands.console.search import SearchIndex
from bpr_stream.commands.console.slow import Slow
from bpr_stream.commands.doctor.findings import Finding
from bpr_stream.errors import BprError
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.campaign_problems import Problem
from bpr_stream.model.model import Model
from bpr_stream.services.server.copies import Copies
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.connection import Client
from bpr_stream.store.stored_model import StoredModel

if TYPE_CHECKING:
    from bpr_stream.commands.console.screens.results import ShownExperiment

_FOLLOWING_SECONDS = 8  # a trainer looks for a new control topic every 4
_POLL_SECONDS = 0.02


class StartingError(BprError):
    """The model is loaded, but a page would have to wait for the compiler or for the catalogue to be read."""

    def __init__(self) -> None:
        super().__init__("It reads the catalogue and, at a first start, compiles its kernels. This page will follow.")


class Shop:
    """One prefix, as the console sees it. All requests share it."""

    def __init__(self, given: Given, client: Client, copies: Copies) -> None:
        self.given = given
        self.client = client
        self.copies = copies
        self.is_ready = False
        self.pulse = Pulse()
        self.index = SearchIndex()
        self.findings = Slow[list[Finding]](fresh_seconds=30)
        self.list_counts = Slow[ListCounts](fresh_seconds=2)
        self.problems = Slow[list[Problem]](fresh_seconds=2)
        self.row_report = Slow[RowReport](fresh_seconds=2)
        self.experiments: Slow[dict[str, ShownExperiment]] = Slow(fresh_seconds=2)

    def stored(self) -> StoredModel:
        return StoredModel.open(self.given, self.client)

    def stored_settings(self) -> StoredSettings:
        return StoredSettings(self.client, self.given)

    @contextmanager
    def shards(self) -> Iterator[AllShards]:
        """The copy of the model, which does not change within the block. No other page can read it meanwhile."""
        if self.copies.shards and not self.is_ready:
            raise StartingError
        with self.copies.held() as shards:
            yield shards

    def comes_true(self, test: Callable[[Model], bool]) -> bool:
        """Waits a few seconds for a control message to reach the copy, so that the next page shows its effect."""
        deadline = time.monotonic() + _FOLLOWING_SECONDS
        while time.monotonic() < deadline:
            with self.copies.held() as shards:
                if test(shards.first.model):
                    return True
            time.sleep(_POLL_SECONDS)
        return False
