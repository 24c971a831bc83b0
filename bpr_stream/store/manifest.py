"""The small record that makes a checkpoint: what it counted, where it stands in Kafka, and where its data lies."""

from typing import Any

import msgspec

from bpr_stream.errors import SettingsError, StoredModelError
from bpr_stream.events.debezium import ID_COLUMNS
from bpr_stream.events.items import ItemExtractor
from bpr_stream.events.surges import SurgeRecord
from bpr_stream.records import Fatigue, FieldType, TopicOffsets
from bpr_stream.settings import FIXED, Settings
from bpr_stream.store.codec import seal, unseal
from bpr_stream.store.formats import newest_format

_MANY_ALIASES = 100  # more than one person's browsers and devices

# The sections of a layer. The catalogue is among the facts, but has pages of its own, so that it can be read alone.
CATALOGUE = "catalogue"
FACTS = "facts"
FACTORS = "factors"
LEARNER = "learner"
ROWS = "rows"  # the figures of `report`, which reads nothing else for them. A model with no `events.list` lacks it.

RESTORED = "The model was restored, and no trainer has yet applied the erasures that were made since its backup"


class Layer(msgspec.Struct, frozen=True):
    """A snapshot of every row, or a delta of the changed ones."""

    name: str
    pages: dict[str, int]  # by section
    size_bytes: int
    has_whole_pages: bool = False  # each is a dump of its own. Before format 5, a section was one dump, cut into pages.


class Counts(msgspec.Struct):
    """How much a model has read and holds, as `status` shows it."""

    events: int = 0
    ignored: int = 0
    rejected: int = 0
    reasons: dict[str, int] = {}  # of the rejected
    users: int = 0
    items: int = 0
    ops: int = msgspec.field(default=0, name="orders")
    ignored_reasons: dict[str, int] = {}  # of the topic's messages; a backfill's ignored rows have none
    most_aliases: int = 0  # of one account
    impressions: int = 0

    def alias_warning(self) -> str | None:
        if self.most_aliases < _MANY_ALIASES:
            return None
        return (
            f"One account has {self.most_aliases:,} aliases. If its id stands for many people, they share one list, "
            "and erasing one erases all: add the id to events.ignore_users, and erase it."
        )


class CatalogueMapping(msgspec.Struct, frozen=True):
    """The settings that decide what the catalogue's messages give. When one changes, the topics are read again."""

    topics: tuple[str, ...]
    item: tuple[str, ...]  # empty for the preset's own
    preset: str | None
    fields: dict[str, tuple[tuple[str, ...], FieldType | None]]  # each one's paths and type
    has_registry: bool  # these two can let in messages that were rejected
    max_items: int
    unlearned: tuple[str, ...] | None = None  # the fields with `learn = false`; None before any field was learned from
    is_explored: bool = False  # an `mf` model reads items' attributes only for `explore`
    parent: str | None = None

    @staticmethod
    def of(settings: Settings) -> "CatalogueMapping":
        catalogue = settings.catalogue
        has_preset_ids = catalogue.preset and not settings.is_explicit("catalogue.item")
        return CatalogueMapping(
            settings.catalogue_topics,
            _preset_ids(settings) if has_preset_ids else catalogue.item,
            catalogue.preset,
            {name: (field.path, field.type) for name, field in catalogue.fields.items()},
            bool(settings.registry.url),
            settings.limits.max_items,
            tuple(sorted(name for name, field in catalogue.fields.items() if not field.learn)),
            settings.model.kind == "mf" and settings.lists.explores,
            catalogue.parent,
        )

    def source_of(self, part: int) -> object:
        """While this stays the same, reading the topic again replaces that part of every item that has it."""
        return self.topics[part : part + 1], self.item, self.preset


def _preset_ids(settings: Settings) -> tuple[str, ...]:
    """They are empty unless `catalogue.parent` has taken one of the preset's columns."""
    columns = ItemExtractor(settings).id_paths
    return () if columns == ID_COLUMNS else columns


class StoredCatalogue(msgspec.Struct):
    """What the checkpoint's catalogue holds, and where it stands in its topics. Every shard has all of it."""

    items: int = 0
    fields: dict[str, FieldType] = {}
    topics: dict[str, TopicOffsets] = {}
    parts_read: set[int] = set()  # those that a topic has given to some item
    stale_parts: list[int] = []  # those of an earlier mapping or a truncated table, which go before any record
    is_rereading: bool = False  # the topics are read from their start, and then the items that they lack are removed
    has_outside_marks: bool = False  # whether a trainer has marked the items that no topic gave: see `OutsideItems`


class TrainedWith(msgspec.Struct, frozen=True):
    """The last trainer's topic, and what its settings for the lists and the catalogue made it learn."""

    topic: str
    repeats: bool | tuple[str, ...]
    had: str | None = None  # the main list's
    had_modes: tuple[str, ...] = ()  # those that have a blend of their own
    market_path: str | None = None
    catalogue: CatalogueMapping | None = None
    together: bool | tuple[str, ...] = False
    fatigues: tuple[Fatigue, ...] = ()  # the rules by which impressions are counted
    explores: bool = False
    has_impressions: bool = False
    had_types: tuple[str, ...] = ()  # those that are recorded

    @staticmethod
    def of(settings: Settings) -> "TrainedWith":
        lists = settings.lists
        repeats, together = (
            each is True or tuple(sorted({*(each or ())})) or False for each in (lists.repeats, lists.together)
        )
        had = lists.had_rule.mode if lists.had_rule else None
        had_modes = tuple(lists.had_modes)
        catalogue = CatalogueMapping.of(settings)
        shown = lists.fatigues, lists.explores, bool(settings.events.impressions)
        return TrainedWith(
            settings.kafka.topic,
            repeats,
            had,
            had_modes,
            lists.market_path,
            catalogue,
            together,
            *shown,
            lists.had_types,
        )


class Manifest(msgspec.Struct, kw_only=True):
    """Describes one checkpoint of one shard."""

    format: int = msgspec.field(default_factory=newest_format)  # of every layer, and of the feed after them
    model_id: str  # random: tells a rebuilt model from the one that had its name
    settings: dict[str, Any]  # the fixed ones, and those that the reader must share with the trainer
    counts: Counts
    topics: dict[str, TopicOffsets] = {}  # of events and of control messages
    catalogue: StoredCatalogue = msgspec.field(default_factory=StoredCatalogue)
    layers: list[Layer] = []  # a snapshot, then its deltas
    saved_at: float = 0.0
    # Neither the checkpoint nor the feed holds an id that one of this many control messages erased.
    settled_ops: int = msgspec.field(default=0, name="settled_orders")
    erasures_digest: int | None = None  # see `Erasures.digest`; None where it is not known
    waiting_since_us: int | None = None  # the time of the first merge that waits for the events before it
    is_backfilled: bool = False
    ends_after_backfill: dict[str, dict[int, int]] = {}  # see `Overlap.ends`
    has_stored_settings: bool = False  # so that a reader can tell lost settings from those that were never stored
    is_restored: bool = False  # from a backup, and no trainer has yet applied the erasures that were made since
    user_sample: list[int] = []  # with several shards: see `shards.split_share`
    trained_with: TrainedWith | None = None
    surges: SurgeRecord = msgspec.field(default_factory=SurgeRecord)

    def __post_init__(self) -> None:
        if self.settings:
            self.settings.setdefault("scale.shards", 1)

    @property
    def shards(self) -> int:
        return int(self.settings["scale.shards"])

    @property
    def size_bytes(self) -> int:
        return sum(layer.size_bytes for layer in self.layers)

    @property
    def first_topics(self) -> list[str]:
        """The event topic whose control topic is read. Early formats do not say which, so it may be any of several."""
        if self.trained_with:
            return [self.trained_with.topic]
        return [topic for topic in self.topics if topic.removesuffix(".control") not in self.topics.keys() - {topic}]

    def encode(self) -> bytes:
        return seal(msgspec.json.encode(self))

    @staticmethod
    def decode(
        sealed: bytes, holder: str = "The model in Redis", other_way: str = "choose another model.name to start afresh"
    ) -> "Manifest":
        """`holder` and `other_way` are for the error that a newer format gives."""
        body = unseal(sealed)
        try:
            version = msgspec.json.decode(body, type=_Versioned).format
            if version > newest_format():
                raise NewerFormatError(
                    f"{holder} has format {version}, but this bpr-stream reads up to format {newest_format()}. "
                    f"Upgrade bpr-stream, or {other_way}."
                )
            return msgspec.json.decode(body, type=Manifest)
        except msgspec.DecodeError as error:
            raise StoredModelError(f"it cannot be decoded ({error})") from None

    def for_reading(self, settings: Settings) -> Settings:
        return settings.replace(self.settings)

    def for_training(self, settings: Settings) -> Settings:
        """Take the fixed settings from the model, and refuse only another value that was set explicitly."""
        for key in FIXED:
            if settings.is_explicit(key) and settings.value(key) != self.settings[key]:
                raise SettingsError(
                    f"The model in Redis has {key}={self.settings[key]}, but {key} is set to {settings.value(key)}. "
                    f"Set {key}={self.settings[key]}, or choose another model.name to start afresh."
                )
        return settings.replace({key: self.settings[key] for key in FIXED})


class NewerFormatError(StoredModelError):
    """A later version of bpr-stream has stored the model."""


class _Versioned(msgspec.Struct):
    format: int


def stored_settings(settings: Settings) -> dict[str, Any]:
    return {key: settings.value(key) for key in (*FIXED, "history.capacity")}
