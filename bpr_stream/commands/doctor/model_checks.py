"""The checks of the model in Redis, and of who is at work on it."""

from collections.abc import Iterator
from functools import partial

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt, skipped, worst, worst_of
from bpr_stream.commands.doctor.settings_checks import differing_services
from bpr_stream.events.erasures import Erasures
from bpr_stream.events.overlap import Overlap
from bpr_stream.events.surges import Surge
from bpr_stream.model.model import Model
from bpr_stream.records import TopicOffsets
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.values import TOPIC, combined
from bpr_stream.store.connection import Client
from bpr_stream.store.erased import read_erasures
from bpr_stream.store.formats import newest_format
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import LEARNER, RESTORED, Manifest
from bpr_stream.store.models import state_of
from bpr_stream.store.promotion import promoted_name
from bpr_stream.store.shards import refuse_half_a_model, split_share, split_warning
from bpr_stream.store.stored_model import StoredModel


class StoredChecks:
    """The checks `model` and `services`, and what they find that later checks need."""

    NAMES = ("model", "services")

    def __init__(self, client: Client, given: Given) -> None:
        self._client = client
        self._given = given
        self._shards: list[Keys] = []
        self.settings = given.settings  # and the stored ones, once those have been read
        self.places: list[dict[str, TopicOffsets]] = []  # where each shard stands, once `run` is through
        self.filters = Overlap(), Erasures()  # and what its trainer leaves out, which is the same on every shard
        self.items: Model | None = None  # only the items of one shard, and only if it has a catalogue
        self.surges: list[Surge] = []  # of every shard
        self.is_known = False  # whether the model could be read, or is known to be absent

    def run(self) -> Iterator[Finding]:
        yield attempt("model", self._model)
        if not self._shards:
            yield from skipped(["services"], "a model")
            return
        findings = {f"Shard {n}": attempt("services", self._services, keys) for n, keys in enumerate(self._shards)}
        yield worst_of([worst(findings, "shards"), attempt("services", self._following)])

    def _inherit(self) -> None:
        model = StoredSettings(self._client, self._given)
        record = model.store.read()
        self.settings = model.given.over(model.values_of(record))
        if TOPIC in self._given.values:
            model.refuse_another_topic(model.or_unstored(record, 0), self.settings.kafka.topic)

    def _following(self) -> Outcome:
        model = StoredSettings(self._client, self._given)
        record = model.store.read()
        if not record:
            return "ok", "No settings are stored yet, so each process goes by its own."
        sentences = list(differing_services(self._client, model, record))
        if sentences:
            return "warning", " ".join(sentences)
        text = f"The stored settings have version {record.version}."
        own_keys = sorted(record.change_to(combined(record.values, self._given.values)).after)
        if own_keys:
            text += f" This run checks other values for {', '.join(own_keys)}."
        return "ok", text

    def _model(self) -> Outcome:
        self._inherit()
        name = self.settings.model.name
        stored = StoredModel(self._client, self.settings)
        stores = stored.planned_shards()
        shards = [store.keys for store in stores]
        manifests = [store.whole_head().manifest for store in stores]
        if not any(manifests):
            self.filters[1].update(read_erasures(self._client, shards[0]))
            self.is_known = True
            absent = f"There is no model {name!r} under the prefix {self.settings.redis.prefix!r}"
            others = ", ".join(map(repr, sorted(stored.every_shard().keys() - {name})))
            if others:
                return "warning", f"{absent}, only {others}. Set model.name, unless you mean to start another."
            return "ok", f"{absent}. A trainer will start one."
        self._shards = shards
        self.places = [manifest.topics if manifest else {} for manifest in manifests]
        self.surges = [surge for each in manifests if each for surge in each.surges.latest.values()]
        events = 0
        for store, manifest in zip(stores, manifests, strict=True):
            if manifest:
                for topic, ends in manifest.ends_after_backfill.items():
                    self.filters[0].ends.setdefault(topic, {}).update(ends)
                store.read_latest(partial(self._read, store))
                model = manifest.for_training(self.settings).model
                events = events + manifest.counts.events
        started = next(store for store, manifest in zip(stores, manifests, strict=True) if manifest)
        self.items = stored.load_items(started.keys.shard)
        self.is_known = True
        if None in manifests:
            sharded = self.settings.replace({"scale.shards": len(shards)})
            refuse_half_a_model(self._client, sharded, manifests.index(None))
        first = next(filter(None, manifests))
        split = split_warning(split_share(manifest.user_sample for manifest in manifests if manifest))
        restored = (
            f"{RESTORED}. Start one, as readers wait for it."
            if any(each and each.is_restored for each in manifests)
            else ""
        )
        warnings = [*filter(None, (restored, split, first.counts.alias_warning()))]
        if warnings:
            return "warning", " ".join(warnings)
        described = f"{model.kind}, {model.factors} factors, {events:,} events"
        described += f" on {len(shards)} shards" if len(shards) > 1 else ""
        oldest = min(manifest.format for manifest in manifests if manifest)
        upgrade = f", which a trainer of this version upgrades to {newest_format()}" if oldest < newest_format() else ""
        stored_as = f"It has format {oldest}{upgrade}."
        return "ok", f"The model {name!r} is whole, and fits the settings: {described}. {stored_as}"

    def _read(self, store: Checkpoints, manifest: Manifest) -> None:
        """Checks every page, and takes the trainer's filters from shard 0."""
        store.verify(manifest.layers)
        if not store.keys.shard:
            overlap, erasures = self.filters
            store.load(manifest, {LEARNER: {"overlap": overlap, "erasures": erasures}})

    def _services(self, keys: Keys) -> Outcome:
        state = state_of(self._client, keys)
        if not state.is_trained:
            command = "train" if state.has_reader else "run"
            return "warning", f"No trainer is at work on this model. Start `bpr-stream {command}`."
        promoted = promoted_name(self._client, keys)
        if promoted not in (None, keys.model):
            text = f"The model is being trained, but {promoted!r} is promoted"
            return ("ok", f"{text}.") if state.has_reader else ("warning", f"{text}, and has no reader. Start one.")
        if not state.has_reader:
            return "warning", "No reader is at work, so no list is refreshed. Start `bpr-stream publish`."
        if not all(state.parts):
            part = f"{state.parts.index(False)}/{len(state.parts)}"
            return "warning", f"Some users' lists have no reader. Start `bpr-stream publish --part {part}`."
        published = " and published" if state.is_published else "; another is published"
        return "ok", f"The model is being trained{published}." + (" It is promoted." if promoted else "")
