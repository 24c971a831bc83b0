"""Finds the settings in force for a model, and checks every change to them before it is stored."""

import socket
from typing import NamedTuple

from bpr_stream.errors import SettingsError
from bpr_stream.settings import FIXED, Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.record import Record
from bpr_stream.store.config.records import Records, Undone
from bpr_stream.store.config.settings_store import SettingsStore
from bpr_stream.store.config.values import (
    CAMPAIGNS,
    EVENT_PATHS,
    STORED_SECTIONS,
    TOPIC,
    Values,
    check_paths,
    is_under,
    with_values,
)
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.ownership import is_vacant
from bpr_stream.store.promotion import promoted_name

_OWN_SECTIONS = ("model", "reservoir", "scale")  # a new model does not take these from the published one
_DEFAULTS = Settings()


class Role(NamedTuple):
    """A kind of process, and which of the settings that it is given it stores."""

    name: str
    stores: tuple[str, ...]  # keys and sections
    but_for: tuple[str, ...] = ()

    def share_of(self, given: Given) -> Given:
        return given.only(lambda key: is_under(key, self.stores) and not is_under(key, self.but_for))


TRAIN = Role("train", (*STORED_SECTIONS, TOPIC))
PUBLISH = Role("publish", ("lists", CAMPAIGNS, "catalogue.complete"))
BACKFILL = Role("backfill", STORED_SECTIONS, but_for=EVENT_PATHS)
SERVE = Role("serve", ())
CONSOLE = Role("console", ())


class StoredSettings:
    """The stored settings of one model: the one that `given` names, or else the promoted one."""

    def __init__(self, client: Client, given: Given) -> None:
        self._client = client
        self._promoted = promoted_name(client, Keys(given.settings))
        self.given = given if given.names_a_model or not self._promoted else given.for_model(self._promoted)
        self.store = SettingsStore(client, self.given.settings)
        self.checkpoints = Checkpoints(client, Keys(self.given.settings))
        self.name = self.checkpoints.keys.model

    def values(self) -> Values:
        return self.values_of(self.store.read())

    def values_of(self, records: Records) -> Values:
        return self.or_unstored(records, 0.0).values

    def or_unstored(self, records: Records, now: float) -> Records:
        """A model with no record is given one of version 0, with the values that it has without it."""
        return records or Records(Record("", now, now, values=self._unstored_values()), records.campaigns)

    def changed(
        self, records: Records, values: Values, source: str, now: float, undone: Undone | None = None
    ) -> Records:
        """The records with these values, once they are checked. They are not stored yet."""
        settings = with_values(self.given.settings, values)
        check_paths(settings)
        values = {key: value for key, value in values.items() if value is not None}  # which is their default
        if TOPIC in records.values:
            values = {TOPIC: records.values[TOPIC]} | values
        manifest = self.checkpoints.head().manifest
        if manifest:
            fixed = manifest.for_training(settings)
            values = {key: fixed.value(key) for key in FIXED if fixed.value(key) != _DEFAULTS.value(key)} | values
        return records.changed(values, f"{source} on {socket.gethostname()}", now, undone)

    def started(self, records: Records, role: Role, now: float) -> Records:
        """The records once a process of this role has started with the given settings. They are not stored yet."""
        given = role.share_of(self.given)
        before = self.or_unstored(records, now)
        values = before.values_after_start(role.name, given)
        if TOPIC in role.stores:
            values = {TOPIC: list(_DEFAULTS.kafka.topics)} | values
            self.refuse_another_topic(before, (values | given.values)[TOPIC][0])
        return self.changed(records, values, role.name, now).with_start(role.name, given, now)

    def refuse_another_topic(self, records: Records, topic: str) -> None:
        """Raise SettingsError if a trainer may not start with this as its first topic."""
        manifest = self.checkpoints.head().manifest
        own = manifest.first_topics if manifest else []
        if TOPIC in records.values and (own or (records.model and TRAIN.name in records.model.starts)):
            own = records.values[TOPIC][:1]
        if not own or topic in own or (manifest and self._has_not_found(manifest, own[0])):
            return
        raise SettingsError(
            f"The model {self.name!r} under the prefix {self.checkpoints.keys.prefix!r} reads the topic {own[0]}, but "
            f"this process has {topic}. Nothing was changed. Give --topic {own[0]}, or give another shop its own "
            "--prefix. To move the model to another topic, set kafka.topic with `bpr-stream config apply`."
        )

    def _unstored_values(self) -> Values:
        """A new model has the published one's values, and a model of format 5 or earlier has none."""
        if self._promoted is None or self._promoted == self.name:
            return {}
        manifest = self.checkpoints.head().manifest
        if manifest and not manifest.is_restored:
            return {}
        published = SettingsStore(self._client, self.given.for_model(self._promoted).settings).read().model
        values = published.values if published else {}
        return {key: value for key, value in values.items() if not is_under(key, _OWN_SECTIONS)}

    def _has_not_found(self, manifest: Manifest, topic: str) -> bool:
        """Whether the last trainer has stopped without ever finding the topic, whose name may have been mistyped."""
        place = manifest.topics.get(topic)
        return bool(place and not place.topic_id) and is_vacant(self._client, self.checkpoints.keys.head)
