"""The `backfill` command starts a model from files of past events."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path

import click
import numpy as np

from bpr_stream.commands.files import FILE_OR_FOLDER, open_files, read_catalogue, with_catalogue
from bpr_stream.commands.options import with_given
from bpr_stream.commands.terminal import progress_bar
from bpr_stream.errors import InputError, SettingsError, StoredModelError
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.erasures import hash_of
from bpr_stream.events.selection import Selection, refuse_if_all_left_out
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.files.coverage import Coverage
from bpr_stream.kafka.partitioner import partition_of
from bpr_stream.model.control import apply_ops, is_merged, update_items
from bpr_stream.model.table import Since
from bpr_stream.records import ControlOp, FieldType, Flags, ItemUpdate, RawEvents, Rows
from bpr_stream.services.trainer.erasing import Erasing
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Head
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import BACKFILL, StoredSettings
from bpr_stream.store.config.values import EVENT_PATHS, without
from bpr_stream.store.connection import connect
from bpr_stream.store.erased import record_erasure
from bpr_stream.store.manifest import Counts
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.ownership import DisplacedError, RewoundError
from bpr_stream.store.shards import summed_counts
from bpr_stream.store.stored_model import StoredModel

_DAY_US = 24 * 3600 * 10**6  # times with no zone may be that far ahead of UTC


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=FILE_OR_FOLDER)
@click.option(
    "--partitions",
    type=click.IntRange(min=1),
    metavar="N",
    help="With several shards: the topic's partitions, unless they are a multiple of scale.shards.",
)
@click.option(
    "--partitioner",
    type=click.Choice(["murmur2", "crc32"]),
    default="murmur2",
    help="With several shards: your producers', murmur2 (Java's, the default) or crc32 (librdkafka's).",
)
@with_catalogue
@with_given("redis", "prefix")
def backfill(
    given: Given, paths: tuple[Path, ...], partitions: int | None, partitioner: str, catalogue: Path | None
) -> None:
    """Learn history from files into a new model in Redis, which `train` then continues."""
    model = StoredSettings(connect(given.settings), given)
    settings = model.given.over(without(model.values(), EVENT_PATHS))
    job = Backfill(settings, partitions, partitioner)
    items = read_catalogue(catalogue, settings) if catalogue else None
    if items:
        with progress_bar("Adding", items.count, "items") as advance:
            job.add_items(items.batches(), items.types, advance)
    with open_files(paths, settings) as files:
        refuse_if_all_left_out(files.batches(), settings)
        files.refuse_mistyped_weights()
        if items:
            _print_coverage(items, files.batches(), settings)
        with progress_bar("Learning", files.rows) as advance:
            job.learn(files.batches(), files.has_times, advance)
    job.remember(files.recent_messages)
    model.store.update(lambda record: model.started(record, BACKFILL, time.time()))
    counts = job.store({reason: each.count for reason, each in files.rejections.items()}, files.ignored)
    click.echo(
        f"Stored the model {settings.model.name!r}: {counts.events:,} events of {counts.users:,} users on "
        f"{counts.items:,} items ({counts.ignored:,} ignored, {counts.rejected:,} rejected)."
    )
    if counts.impressions:
        click.echo(f"The files also had {counts.impressions:,} impressions.")
    if job.newest_us is None:
        lacking = "past times" if files.has_times else "times"
        click.echo(f"The files have no {lacking}, so `train` will learn all of the topic, even events that they had.")
    else:
        end = np.datetime64(job.newest_us, "us")
        click.echo(f"`train` will ignore the topic's events up to {end}Z. It learns all that reach Kafka from now on.")
    if job.future_events:
        click.echo(
            f"Warning: {job.future_events:,} events are dated in the future. Times with no zone were read as UTC.",
            err=True,
        )


def _print_coverage(items: CatalogueFile, batches: Iterable[RawEvents], settings: Settings) -> None:
    selection = Selection(settings)
    coverage = Coverage(items, Counter(chain.from_iterable(selection.apply(raw)[0].items for raw in batches)))
    click.echo(coverage.sentence, err=True)
    warning = coverage.warning()
    if warning:
        click.echo(f"Warning: {warning}", err=True)


class Backfill:
    """Learns past events into a new model. Nothing is written until all is learned, so no model is partial."""

    def __init__(self, settings: Settings, partitions: int | None = None, partitioner: str = "murmur2") -> None:
        """Refuses an existing model at once, before any file is read."""
        self._stored = StoredModel(connect(settings), settings)
        count = settings.scale.shards
        self._settings = settings
        self._partitions = partitions or count
        self._partitioner = partitioner
        if self._partitions < count:
            raise SettingsError(f"scale.shards is {count}, but --partitions is {partitions}. Each shard needs one.")
        self._check_vacant()
        self._states = [TrainerState(settings, self._stored.shard(number), None) for number in range(count)]
        self._selection = Selection(settings)
        self._erased_us: dict[str, int] = {}  # by id: the erasures that only the files' merges have shown
        self._started_at = time.time()
        self.future_events = 0  # those dated after the start
        for state in self._states:
            state.overlap.note_ran_by(self._started_at)

    @property
    def newest_us(self) -> int | None:
        return self._states[0].overlap.newest_us

    def add_items(
        self, batches: Iterable[Sequence[ItemUpdate]], types: Mapping[str, FieldType], advance: Callable[[int], None]
    ) -> None:
        """Every shard gets the whole catalogue."""
        done = 0
        for updates in batches:
            for state in self._states:
                for batch in update_items(state.model, updates, types):
                    state.learn(batch)
            done += len(updates)
            advance(done)

    def learn(self, batches: Iterable[RawEvents], has_times: bool, advance: Callable[[int], None]) -> None:
        """Each event goes to its user's shard, and each identity merge to every shard."""
        done = 0
        for raw in batches:
            if has_times:
                _refuse_the_future(raw)
                self.future_events += int(np.count_nonzero(raw.times_us > self._started_at * 10**6))
            shards = self._shards_of(raw)
            for number, state in enumerate(self._states):
                if has_times:
                    state.overlap.extend(raw)
                start = 0
                for position, op in raw.merges:
                    if not is_merged(state.model, op):
                        self._learn_events(state, raw[start:position], shards[start:position] == number, has_times)
                        self._apply(state, chain(state.merges.take_due(op.time_us - 1), state.merges.resolve(op)))
                        start = position
                self._learn_events(state, raw[start:], shards[start:] == number, has_times)
            done += len(raw)
            advance(done)
        for state in self._states:
            self._apply(state, state.merges.take_due(math.inf))
        if not any(state.model.clock for state in self._states):
            raise InputError("Every event is left out by the settings or by an erasure, so no model was stored.")

    def remember(self, recent_messages: RecentMessages) -> None:
        """Have the trainers know a message of the files if it is sent again."""
        arrays = recent_messages.dump(Since.START)
        for state in self._states:
            state.recent_messages.restore(arrays)

    def _learn_events(self, state: TrainerState, raw: RawEvents, is_own: Flags, has_times: bool) -> None:
        """An erasure that a merge has implied comes before the first event that is dated after it."""
        while (due_us := state.merges.next_due_us) is not None and len(raw) and due_us < raw.times_us[-1]:
            count = int(raw.times_us.searchsorted(due_us, "right"))
            self._learn_run(state, raw[:count], is_own[:count], has_times)
            self._apply(state, state.merges.take_due(due_us))
            raw = raw[count:]
            is_own = is_own[count:]
        self._learn_run(state, raw, is_own, has_times)

    def _learn_run(self, state: TrainerState, raw: RawEvents, is_own: Flags, has_times: bool) -> None:
        if not is_own.any():
            return
        wanted = is_own & state.erasures.is_kept(raw.users, raw.times_us)
        times_us = raw.times_us if has_times else np.full(len(raw), time.time_ns() // 1000)
        events, kept = self._selection.apply(raw, wanted)
        shown, _ = self._selection.impressions(raw, kept, times_us, wanted)
        typed, _ = self._selection.typed(raw, kept, np.minimum(raw.times_us, int(self._started_at * 10**6)), wanted)
        for batch in state.model.admit(events, int(time.time()), shown, typed):
            state.learn(batch)
        state.manifest.counts.impressions += len(shown)
        state.manifest.counts.ignored += int(np.count_nonzero(is_own)) - len(events) - len(shown)

    def _apply(self, state: TrainerState, ops: Iterable[ControlOp]) -> None:
        """As in a trainer, a merge from before an erasure of one of its ids can erase the other too."""
        erasing = Erasing(state)
        for run in erasing.runs(ops):
            for batch in apply_ops(state.model, run):
                state.learn(batch)
        self._erased_us |= erasing.user_times_us

    def store(self, rejected: Mapping[str, int], ignored: int = 0) -> Counts:
        """Write every shard's pages, then their heads. Shard 0's head comes last, and the model exists from then on."""
        first = self._states[0]
        first.manifest.counts.ignored += ignored
        for reason, count in rejected.items():
            first.count_rejected(reason, count)
        if self._erased_us:
            times_us = {hash_of(each): time_us for each, time_us in self._erased_us.items()}
            record_erasure(first.checkpoints.client, first.checkpoints.keys, self._erased_us, times_us)
        try:
            self._stored.install(self._check_vacant(), self._write_pages)
        except (DisplacedError, RewoundError):
            manifest = first.checkpoints.head().manifest
            if manifest is None or manifest.model_id != first.manifest.model_id:
                raise StoredModelError(
                    "A trainer started, or Redis was flushed, while the model was being stored. Nothing of it was "
                    "kept. Run backfill again, before `train`."
                ) from None
        return summed_counts(state.manifest for state in self._states)

    def _check_vacant(self) -> list[Head]:
        way_out = (
            "backfill only makes new models: choose another name with --set model.name=NAME, and run it before `train`."
        )
        return self._stored.check_vacant(self._settings.scale.shards, attrgetter("is_backfilled"), way_out)

    def _write_pages(self, shard: int, writer: ModelWriter) -> None:
        state = self._states[shard]
        state.manifest.is_backfilled = True
        state.commit(writer, time.time())
        writer.flush_pages()

    def _shards_of(self, raw: RawEvents) -> Rows:
        if len(self._states) == 1:
            return np.zeros(len(raw), np.int32)
        partitions = {user: partition_of(user, self._partitions, self._partitioner) for user in set(raw.users)}
        return np.array([partitions[user] % len(self._states) for user in raw.users], np.int32)


def _refuse_the_future(raw: RawEvents) -> None:
    if raw.times_us[-1] > time.time() * 1e6 + _DAY_US:
        raise InputError(
            f"The event of user {raw.users[-1]!r} on item {raw.items[-1]!r} is dated "
            f"{raw.times_us[-1].astype('datetime64[us]').astype('datetime64[D]')}, so the times may be misread. "
            "Correct or remove the rows from the future. No model was stored."
        )
