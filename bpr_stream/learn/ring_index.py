"""Finds a user's entries in the ring, so that a merge rewrites theirs without a pass over everyone's.

The ring's entries are numbered from 1 as they arrive, and each user's form a chain, newest first. The chains are
extended only at a merge, so learning pays nothing for them. They follow from the ring, and are not stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.learn.reservoir import Reservoir, ReservoirView, slot_of_age
from bpr_stream.model.batch import Join
from bpr_stream.model.table import CHANGED, Table
from bpr_stream.records import Longs


class Chains(NamedTuple):
    """A chain ends at the first number that is no longer in the ring."""

    newest: Longs  # by user: the number of their latest entry
    previous: Longs  # by slot: the number of the same user's entry before it


class RingIndex:
    """Links each user's entries in the ring. It is derived, and never stored."""

    _linked: int  # the number of the latest entry in the chains
    _version: int  # the ring's, when they were begun

    def __init__(self, ring: Reservoir) -> None:
        self._ring = ring
        self._clear()

    def follow(self, joins: Sequence[Join], user_rows: int) -> None:
        """Make the entries of each join's two users name their events' places in the joined history."""
        ring = self._ring.view()
        if self._version != self._ring.version:
            self._clear()
        self._newest.grow(user_rows)
        self._previous.grow(len(self._ring))
        chains = Chains(self._newest.data, self._previous.data)
        offered = int(ring.counts["offered"][0])
        _link_latest(ring, chains, min(offered - self._linked, len(self._ring)))
        self._linked = offered
        for join in joins:
            _join(ring, chains, *join)

    def _clear(self) -> None:
        self._newest = Table(np.int64)
        self._previous = Table(np.int64)
        self._linked = 0
        self._version = self._ring.version


@kernel
def _link_latest(ring: ReservoirView, chains: Chains, count: int) -> None:
    for age in range(count - 1, -1, -1):
        slot = slot_of_age(ring, age)
        u = ring.entries[slot].user
        chains.previous[slot] = chains.newest[u]
        chains.newest[u] = ring.counts[0].offered - age


@kernel
def _join(ring: ReservoirView, chains: Chains, account: int, alias: int, account_shift: int, alias_shift: int) -> None:
    """Walk both chains, newest first, and make them one. Mutates the user and the position of their entries."""
    offered = ring.counts[0].offered
    filled = ring.counts[0].filled
    ours = chains.newest[account]
    theirs = chains.newest[alias]
    number = max(ours, theirs)
    chains.newest[account] = number
    chains.newest[alias] = 0
    while number > offered - filled:
        slot = slot_of_age(ring, offered - number)
        entry = ring.entries[slot]
        if number == ours:
            ours = chains.previous[slot]
            shift = account_shift
        else:
            theirs = chains.previous[slot]
            shift = alias_shift
        entry.user = account
        entry.position = (entry.position + shift) & 0xFFFFFFFF
        ring.changed[slot] = CHANGED
        number = max(ours, theirs)
        chains.previous[slot] = number
