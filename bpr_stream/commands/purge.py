"""Makes sure that no stored model holds an erased person, and purges those that have no trainer to do it."""

from collections.abc import Collection
from contextlib import suppress
from itertools import chain

from bpr_stream.commands.stored_edit import InterruptedEditError, edited
from bpr_stream.errors import StoredModelError
from bpr_stream.events.erasures import Erasures, is_later
from bpr_stream.records import ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, Head, SupersededError
from bpr_stream.store.connection import Client
from bpr_stream.store.erased import applied_erasures, read_erasures
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.ownership import is_vacant
from bpr_stream.store.stored_model import StoredModel


class Purge:
    """Covers the erasures that Redis has recorded when it is made. `user_ids` are among them."""

    def __init__(self, client: Client, settings: Settings, user_ids: Collection[str] = ()) -> None:
        self._client = client
        self._settings = settings
        self._user_ids = user_ids
        self.failures: dict[str, str] = {}  # by model: why it cannot be purged
        self.further_ops: list[ControlOp] = []  # the erasures of ids that only a purged model knew to be the person's
        self._begin()

    def work(self) -> list[str]:
        """Purge the shards that have no trainer. Returns the names of the models that are still to be waited for."""
        for store in list(self._unfinished):
            try:
                with suppress(SupersededError, InterruptedEditError):
                    head = store.head()
                    if self._is_clean(store, head):
                        self._unfinished.remove(store)
                    elif is_vacant(self._client, store.keys.head) and self._purge(store, head):
                        self._begin()
                        break
            except StoredModelError as error:
                self.failures[store.keys.model] = str(error)
                self._unfinished.remove(store)
        return sorted({store.keys.model for store in self._unfinished})

    def idle_holders(self) -> list[str]:
        """The models that lack an erasure, and have no trainer to apply it. It changes nothing."""
        names = set()
        for store in self._unfinished if self._recorded.times_us else ():
            with suppress(StoredModelError):
                if is_vacant(self._client, store.keys.head) and not self._is_clean(store, store.head()):
                    names.add(store.keys.model)
        return sorted(names)

    def _begin(self) -> None:
        self._recorded = Erasures(read_erasures(self._client, Keys(self._settings)))
        self._unfinished = [*chain.from_iterable(StoredModel(self._client, self._settings).every_shard().values())]
        self._lacking: dict[str, Manifest] = {}  # by a shard's model id: the last checkpoint that lacked an erasure
        self._counts: dict[str, int] = {}  # likewise: its count of control messages once it had them all

    def _is_clean(self, store: Checkpoints, head: Head) -> bool:
        manifest = head.manifest
        if not manifest:
            return not store.has_pages()
        if manifest.model_id not in self._counts:
            if self._lacking.get(manifest.model_id) == manifest:
                return False
            if applied_erasures(store, manifest, self._recorded).missed(self._recorded.times_us).times_us:
                self._lacking[manifest.model_id] = manifest
                return False
            self._counts[manifest.model_id] = manifest.counts.ops
        return manifest.settled_ops >= self._counts[manifest.model_id] and not head.is_purging

    def _purge(self, store: Checkpoints, head: Head) -> bool:
        """Returns whether more ids were erased, which the other models may hold too."""
        if not head.manifest:
            raise StoredModelError("It has pages but no checkpoint, as after an interrupted backfill or restore.")
        with edited(self._settings, store, head) as applier:
            applier.apply_recorded(self._recorded.times_us, self._user_ids)
        further = [
            ControlOp("erase", user_id, time_us=time_us)
            for user_id, time_us in applier.erased_us.items()
            if is_later(time_us, self._recorded.time_us(user_id))
        ]
        self.further_ops += further
        return bool(further)
