"""Keeps a replica up to date, for the reader, the server and an experiment's other models alike."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import Enum, auto

from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, Head
from bpr_stream.store.feed import FeedBrokenError
from bpr_stream.store.manifest import RESTORED
from bpr_stream.store.pending_erasures import NO_LOCK
from bpr_stream.store.replica import FeedUpdate, Replica


class State(Enum):
    """In every state but FOLLOWING, the replica is absent or falls behind, and a checkpoint is looked for."""

    STARTING = auto()
    NO_MODEL = auto()
    RESTORED = auto()  # from a backup, which may hold people who were erased since
    LOST_SETTINGS = auto()
    FOLLOWING = auto()
    BROKEN = auto()  # the feed does not go on from the replica


class Follower:
    """One shard's replica, and the state that it is in. Its owner loads each `Replica`, and passes it to `adopt`."""

    def __init__(
        self, role: str, report: Callable[[str], None], lock: AbstractContextManager[object] = NO_LOCK
    ) -> None:
        """`report` gets each new problem, in sentences about the `role`. `lock` is held while the model changes."""
        self._role = role
        self._report = report
        self._lock = lock
        self.replica: Replica | None = None
        self.state = State.STARTING
        self.problem: str | None = "starting"

    @property
    def is_following(self) -> bool:
        return self.state is State.FOLLOWING

    def can_load(self, checkpoints: Checkpoints, head: Head, has_settings: bool = True) -> bool:
        """Whether this checkpoint may be used, and would help. `has_settings` says that stored ones are in force."""
        keys = checkpoints.keys
        if head.manifest is None:
            shard = f"shard {keys.shard} of the " if keys.shard else ""
            self._enter(State.NO_MODEL, f"Redis holds no {shard}model {keys.model!r} yet", "waits for a trainer")
        elif head.manifest.is_restored:
            self._enter(State.RESTORED, RESTORED, "waits for a trainer")
        elif head.manifest.has_stored_settings and not has_settings:
            problem = "Redis has the model, but has lost its settings"
            self._enter(State.LOST_SETTINGS, problem, "waits for a trainer, or for `config apply`")
        else:
            return not (self.replica and self.replica.feed.is_in_gap(head))
        return False

    def adopt(self, replica: Replica) -> None:
        self.replica = replica
        self.state = State.FOLLOWING
        self.problem = None

    def read(self, wait_seconds: float) -> Iterator[FeedUpdate | None]:
        """Apply the feed's next entries, and yield what `Replica.apply` returns for each."""
        if self.replica and self.is_following:
            try:
                for entry in self.replica.feed.read(wait_seconds):
                    yield self.replica.apply(entry, self._lock)
            except FeedBrokenError as error:
                self.reload(str(error))

    def check(self) -> None:
        """Notice what leaves no trace in the feed, such as a flush or a failover."""
        if self.replica and self.is_following:
            try:
                self.replica.feed.check(self.replica.checkpoints.head())
            except FeedBrokenError as error:
                self.reload(str(error))

    def reload(self, reason: str) -> None:
        """Stop following. The replica stays until another is adopted."""
        if self.is_following:
            self._report(f"The {self._role} loads the model again: {reason}.")
        self.state = State.BROKEN
        self.problem = f"waiting for a checkpoint: {reason}"

    def _enter(self, state: State, problem: str, consequence: str) -> None:
        if problem != self.problem:
            self._report(f"{problem}. The {self._role} {consequence}.")
        self.state = state
        self.problem = problem


def head_after_compiling(checkpoints: Checkpoints, settings: Settings, compile_for: Callable[[Settings], None]) -> Head:
    """Compiling takes longer than a checkpoint stays, so the head is read again afterwards."""
    head = checkpoints.head()
    if not head.manifest:
        return head
    compile_for(head.manifest.for_reading(settings))
    return checkpoints.head()
