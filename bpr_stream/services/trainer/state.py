"""One shard's model in training, with its learner and counts. It is loaded from a checkpoint and saved as one."""

import math
import secrets
from collections.abc import Callable

from bpr_stream.attribution.counter import RowCounter
from bpr_stream.attribution.figures import Figures
from bpr_stream.attribution.open_clicks import OpenClicks
from bpr_stream.errors import RejectedError
from bpr_stream.experiments.ledger import Ledger
from bpr_stream.learn.kinds import learner_of
from bpr_stream.model.batch import Batch
from bpr_stream.model.model import Model
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.cutting import LayerCutter
from bpr_stream.store.dead_letters import DeadLetters
from bpr_stream.store.erased import read_erasures
from bpr_stream.store.formats import is_newest, newest_format
from bpr_stream.store.layers import sections_of
from bpr_stream.store.manifest import ROWS, Counts, Manifest, stored_settings
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.shards import extend_user_sample
from bpr_stream.store.trainer_parts import TrainerParts

_TURN_GROWTH = 3


class TrainerState:
    """All that a trainer holds of one shard, and the checkpoint that it is writing."""

    def __init__(self, settings: Settings, checkpoints: Checkpoints, manifest: Manifest | None) -> None:
        """Continue the manifest's model, or start a new one."""
        self.settings = manifest.for_training(settings) if manifest else settings
        self.checkpoints = checkpoints
        self.model = Model(self.settings)
        self.learner = learner_of(self.model)
        own = TrainerParts.empty(self.model)
        self.overlap = own.overlap
        self.erasures = own.erasures
        self.ledgers = own.ledgers
        self.recent_messages = own.recent_messages
        self.merges = own.merges
        self.shows = own.shows
        self.outside_items = own.outside_items
        self.open_clicks = own.open_clicks
        self.figures = Figures()
        self.row_counter = RowCounter(self.model, self.figures, self.open_clicks)
        self._sections = sections_of(self.model, self.learner.parts | own._asdict())
        self._row_sections = {ROWS: {"figures": self.figures}}
        self.manifest = manifest or Manifest(model_id=secrets.token_hex(8), settings={}, counts=Counts())
        self.dead_letters = DeadLetters(checkpoints.client, checkpoints.keys)
        self.holds_erased = self.manifest.settled_ops < self.manifest.counts.ops  # in old layers or the feed
        self._cutter: LayerCutter | None = None
        self._purged_ops: int | None = None  # if the checkpoint on its way purges: the control messages before it
        checkpoints.load(self.manifest, {**self._sections, **self._row_sections})
        self.ledgers.follow(self.model.enrolment.plans)  # a model that was saved from Python has no ledgers
        self.overlap.ends = self.manifest.ends_after_backfill
        if manifest:
            self.overlap.note_ran_by(manifest.saved_at)
        if manifest is None:
            self.erasures.update(read_erasures(checkpoints.client, checkpoints.keys))

    @property
    def is_stored(self) -> bool:
        """Whether Redis holds this model under its present settings and format. If not, a snapshot comes next."""
        return is_newest(self.manifest.format) and self.manifest.settings == stored_settings(self.settings)

    @property
    def kept_by_id(self) -> list[Ledger | OpenClicks]:
        """The parts that hold people under their ids, whether the model has them or not. An erasure must reach each."""
        return [*self.ledgers.by_name.values(), self.open_clicks]

    def learn(self, batch: Batch) -> None:
        self.learner.learn(batch)
        if self.settings.scale.shards > 1 and batch.new_users and not batch.effects:
            user_ids = self.model.user_ids.at(batch.new_users)
            self.manifest.user_sample = extend_user_sample(self.manifest.user_sample, user_ids)

    def count_ignored(self, reason: str, count: int) -> None:
        counts = self.manifest.counts
        counts.ignored += count
        counts.ignored_reasons[reason] = counts.ignored_reasons.get(reason, 0) + count

    def count_rejected(self, reason: str, count: int = 1) -> None:
        counts = self.manifest.counts
        counts.rejected += count
        counts.reasons[reason] = counts.reasons.get(reason, 0) + count

    def reject(self, record: Record, error: RejectedError) -> None:
        self.count_rejected(error.reason)
        # A hash cannot be searched for, so any message from before an erasure may name an erased user.
        self.dead_letters.add(record, error, has_text=1000 * record.time_ms > self.erasures.newest_us)

    @property
    def is_saving(self) -> bool:
        return self._cutter is not None

    def begin_checkpoint(self, writer: ModelWriter, may_purge: bool = False) -> None:
        """It replaces one that is unfinished. Call `save_some` before the model changes."""
        self.holds_erased |= self._purged_ops is not None
        purge = may_purge and self.holds_erased
        self._purged_ops = self.model.ops if purge else None
        self.holds_erased = self.holds_erased and not purge
        is_snapshot = purge or self.is_saving or not (self.is_stored and writer.takes_delta())
        may_have_rows = self.figures.is_used or self.settings.events.list
        sections = {**self._sections, **self._row_sections} if may_have_rows else self._sections
        self._cutter = LayerCutter(sections, is_snapshot)
        if not (is_snapshot or writer.takes_delta(self._cutter.pass_bytes)):
            self._cutter = LayerCutter(sections, is_snapshot=True)
        writer.open_layer()

    def save_some(
        self, writer: ModelWriter, now: float, least_bytes: float, has_time: Callable[[], bool] = lambda: False
    ) -> None:
        """Write the next pages. The last page and the move of the head are left in the writer's outbox.

        If rows change about as fast as they are saved, each call writes more pages, so that every checkpoint ends.
        """
        assert self._cutter
        enough_bytes = self._cutter.cut_bytes + least_bytes * _TURN_GROWTH**self._cutter.slow_passes
        for section, page in self._cutter.turn():
            writer.add_page(section, page)
            if not self._cutter.is_whole:  # an error here after the last page would let the model move on
                writer.flush()
                if self._cutter.cut_bytes >= enough_bytes and not has_time():
                    return
        self._describe(now)
        writer.commit(self.manifest, self._cutter.is_snapshot, self.dead_letters.take(), self._purged_ops is not None)
        self._cutter = None
        self._purged_ops = None

    def commit(self, writer: ModelWriter, now: float, may_purge: bool = False) -> None:
        """Make a whole checkpoint, or finish the one that was begun. Its last writes are left in the outbox."""
        if not self.is_saving:
            self.begin_checkpoint(writer, may_purge)
        self.save_some(writer, now, math.inf)

    def _describe(self, now: float) -> None:
        manifest = self.manifest
        counts = self.manifest.counts
        model = self.model
        counts.events = model.clock
        counts.ops = model.ops
        counts.users = model.user_count
        counts.items = len(model.item_ids)
        counts.most_aliases = model.aliases.largest()[1]
        manifest.catalogue.items = len(model.catalogue)
        manifest.catalogue.fields = {name: field.type for name, field in model.catalogue.fields.items() if field.parts}
        manifest.erasures_digest = self.erasures.digest
        manifest.waiting_since_us = self.merges.next_due_us
        # Someone who was erased while a purge was on its way may be in its first pages.
        manifest.settled_ops = (self._purged_ops or manifest.settled_ops) if self.holds_erased else model.ops
        manifest.format = newest_format()
        manifest.settings = stored_settings(self.settings)
        manifest.saved_at = now
