"""Opens a model in Redis, for the commands and for Python: its name, its settings and its shards."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from bpr_stream.errors import SettingsError, StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, Head, SupersededError
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.connection import Client, connect
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import FACTS, Manifest
from bpr_stream.store.model_index import indexed_shards
from bpr_stream.store.model_writer import ModelWriter

if TYPE_CHECKING:
    from bpr_stream.model.model import Model
    from bpr_stream.store.replica import NewLearner, Replica


class StoredModel:
    """One model under a prefix. It may not exist, and it is read only when a method asks."""

    def __init__(self, client: Client, settings: Settings) -> None:
        """The settings are taken as they are. `open` finds those in force."""
        self.client = client
        self.settings = settings
        self.name = settings.model.name
        self.keys = Keys(settings)

    @classmethod
    def open(cls, given: Given | Settings, client: Client | None = None) -> Self:
        """The model that `model.name` names, or else the promoted one, under its stored settings and the given ones."""
        given = Given.of(given)
        client = client or connect(given.settings)
        stored = StoredSettings(client, given)
        return cls(client, stored.given.over(stored.values()))

    def named(self, name: str) -> "StoredModel":
        """Another model of the prefix, under this one's rules."""
        return StoredModel(self.client, self.settings.replace({"model.name": name}))

    def every_shard(self) -> dict[str, list[Checkpoints]]:
        """The shards that Redis has of each model under the prefix, by the model's name."""
        found = indexed_shards(self.client, self.settings)
        return {name: list(map(self.named(name).shard, numbers)) for name, numbers in found.items()}

    def shard(self, number: int = 0) -> Checkpoints:
        return Checkpoints(self.client, Keys(self.settings, number))

    def manifest(self) -> Manifest | None:
        """That of shard 0, which says whether the model exists and how many shards it has."""
        return self.shard().head().manifest

    def planned_shards(self) -> list[Checkpoints]:
        """Those of the model or, until there is one, those of the settings."""
        manifest = self.manifest()
        return list(map(self.shard, range(manifest.shards if manifest else self.settings.scale.shards)))

    def shards(self) -> list[Checkpoints]:
        """Raises StoredModelError if there is no model. A shard that no trainer has had yet has no manifest."""
        return list(map(self.shard, range(self.shard().manifest().shards)))

    def started_shards(self) -> list[Checkpoints]:
        """Those that have a checkpoint. Raises StoredModelError if there is no model."""
        return [shard for shard in self.shards() if shard.head().manifest]

    def load(
        self, shard: int, notes: list[str], new_learner: "NewLearner | None" = None, as_stored: bool = False
    ) -> "Replica":
        """A copy of one shard as it stands now. `notes` gains a sentence if the latest events cannot be had.

        Nobody is in it whom any trainer has erased, even if this shard's trainer lags or is down.
        """
        from bpr_stream.store.replica import Replica  # here, so that a command that loads no model needs no numba

        checkpoints = self.shard(shard)

        def load(head: Head, may_retry: bool) -> Replica:
            replica = Replica(self.settings, checkpoints, head, new_learner, as_stored)
            reason = replica.catch_up(head)
            if reason and may_retry and checkpoints.head().position != head.position:
                raise SupersededError
            if reason:
                notes.append(f"The latest events may be missing here: {reason}.")
            replica.detach()
            return replica

        return checkpoints.retrying(lambda may_retry: load(checkpoints.whole_head(), may_retry))

    def load_items(self, shard: int = 0) -> "Model | None":
        """The items, hides and catalogue alone, which is all that a check of rules needs. None with no catalogue."""
        from bpr_stream.model.model import Model

        checkpoints = self.shard(shard)

        def load(manifest: Manifest) -> Model | None:
            if not manifest.catalogue.items:
                return None
            model = Model(manifest.for_reading(self.settings))
            parts = {name: model.fact_parts[name] for name in ("item_ids", "items", "hidden", "catalogue")}
            checkpoints.load(manifest, {FACTS: parts})
            model.grow()
            return model

        return checkpoints.read_latest(load)

    def check_vacant(self, shards: int, is_leftover: Callable[[Manifest], bool], way_out: str) -> list[Head]:
        """Refuses a model that exists. Returns each shard's head.

        Shard 0 is installed last. So if it is vacant, another shard that `is_leftover` is of an interrupted run.
        """
        heads = [self.shard(number).head() for number in range(shards)]
        for number, head in enumerate(heads):
            if head.manifest and not (number and is_leftover(head.manifest)):
                raise StoredModelError(
                    f"The model {self.name!r} already exists under the prefix {self.keys.prefix!r}, with "
                    f"{head.manifest.counts.events:,} events. {way_out}"
                )
        return heads

    def install(
        self,
        heads: Sequence[Head],
        write_pages: Callable[[int, ModelWriter], None],
        before_heads: Callable[[], None] = lambda: None,
    ) -> None:
        """Store a new model in place of the heads that `check_vacant` gave. It exists once shard 0's head has moved.

        `write_pages` sends one shard's pages, and leaves the move of its head in the writer's outbox.
        Raises DisplacedError or RewoundError if a trainer starts or Redis is flushed meanwhile.
        """
        writers = []
        for number, head in enumerate(heads):
            checkpoints = self.shard(number)
            writer = ModelWriter(self.client, checkpoints.keys)
            writer.claim(head.owner, only_if_new=number == 0)
            writer.resume(checkpoints.head())
            write_pages(number, writer)
            writers.append(writer)
        before_heads()
        for writer in reversed(writers):
            writer.flush()
            writer.release()


def no_such_shard(model: str, count: int, number: int) -> SettingsError:
    shards = f"the shards 0 to {count - 1}" if count > 1 else "only shard 0"
    return SettingsError(f"--shard is {number}, but the model {model!r} has {shards}.")
