"""What the two learners share: their settings, their generator and their health counts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from bpr_stream.learn.reservoir import Reservoir
from bpr_stream.model.batch import Batch, Join
from bpr_stream.model.eviction import flags_of
from bpr_stream.model.model import Model
from bpr_stream.model.table import Part, SmallTable
from bpr_stream.records import Flags, Records

# Rates saturate here, so that no product in a kernel overflows float32.
_LARGEST_RATE = 1e6

# Sums since the last `take_health`. Loss and AUC are those of fresh events, before they are learned.
HEALTH = np.dtype([("steps", np.int64), ("trials", np.int64), ("loss", np.float64), ("auc", np.float64)])


class Tuning(NamedTuple):
    """The settings that a learner's kernels need, with the defaults of its kind filled in."""

    learning_rate: float
    regularization: float
    capacity: int
    steps_per_event: int
    negative_window: int = 0  # how many of the events before a replayed one its negatives come from
    dimensions: int = 0


class Health(NamedTuple):
    """Sums of the steps, the loss and the AUC, for the metrics."""

    steps: int
    trials: int
    loss_sum: float
    auc_sum: float


class Learner(ABC):
    """Updates a model's factors, and owns the state that only training needs."""

    DEFAULTS: ClassVar[Tuning]

    reservoir: Reservoir

    def __init__(self, model: Model) -> None:
        settings = model.settings
        rate = settings.model.learning_rate
        regularization = settings.model.regularization
        self.model = model
        defaults = self._defaults(settings.scale.shards)
        self.tuning = Tuning(
            float(min(rate or defaults.learning_rate, _LARGEST_RATE)),
            min(defaults.regularization if regularization is None else regularization, _LARGEST_RATE),
            settings.reservoir.capacity or defaults.capacity,
            settings.reservoir.steps_per_event or defaults.steps_per_event,
            defaults.negative_window,
            model.dimensions,
        )
        self._generator = SmallTable(np.uint64, 1)
        self._generator.put(0, settings.model.seed)
        self._health = np.zeros(1, HEALTH)
        self.parts: dict[str, Part] = {"generator": self._generator}

    @property
    def replay_capacity(self) -> int:
        """How many past events may be replayed."""
        return self.tuning.capacity

    def _defaults(self, shards: int) -> Tuning:
        return self.DEFAULTS

    def learn(self, batch: Batch) -> None:
        """Observe and learn a batch that the model has just taken."""
        if len(batch.gone_users) or len(batch.gone_items):
            model = self.model
            self._forget(
                flags_of(batch.gone_users, model.history.users.size), flags_of(batch.gone_items, model.items.size)
            )
        if batch.effects and batch.effects.merged:
            self._merge(batch.joins)
        if len(batch.events):
            self._learn(batch.events)

    def _forget(self, users: Flags, items: Flags) -> None:
        self.reservoir.drop(users, items)

    @abstractmethod
    def _merge(self, joins: Sequence[Join]) -> None:
        """Some ids were merged. `joins` are those merges that moved a history, in order."""

    @abstractmethod
    def _learn(self, events: Records) -> None: ...

    @abstractmethod
    def replay(self, steps: int) -> None:
        """Take bootstrap steps from the reservoir."""

    def warm_up(self) -> None:
        """Run the kernels that a stream may need only much later. It trains, so use a toy with 100 events or more."""
        self.replay(1)

    def take_health(self) -> Health:
        health = Health(*self._health[0].item())
        self._health[0] = 0
        return health
