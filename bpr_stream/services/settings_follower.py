"""Keeps a process on the stored settings, and gives Redis back the settings and the promotion if it loses them."""

import logging
from threading import Lock

from bpr_stream.errors import SettingsError
from bpr_stream.services.service import Clock, Timer
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import TRAIN, Role, StoredSettings
from bpr_stream.store.config.records import Records
from bpr_stream.store.config.service_reports import Report, send_report
from bpr_stream.store.config.settings_store import KEPT_DROPS, SettingsStore, digest_of
from bpr_stream.store.config.values import check_paths, combined, is_under, with_values
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.promotion import Promotion, read_promotion, write_promotion
from bpr_stream.text.safe import printable

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
_REPORT_SECONDS = 30.0  # a connection that is opened anew has no name
_LOGGED_CHARACTERS = 200  # of a value


class SettingsFollower:
    """The settings in force for one role of a process. The services of its shards share it.

    `settings` is the same object until something changes.
    """

    def __init__(self, given: Given | Settings, role: Role, clock: Clock) -> None:
        self._given = Given.of(given)
        self._role = role
        self._clock = clock
        self._lock = Lock()
        self._poll = Timer(clock, _POLL_SECONDS)
        self._report = Timer(clock, _REPORT_SECONDS)
        self._report.expire()
        self.is_started = False
        self._is_stored = not role.stores  # whether what it was given is in the record
        self._promotion: Promotion | None = None
        self._records = Records()  # the latest that it has seen
        self._digests: tuple[str, ...] = ()  # of those records
        self._followed = Records()  # the last that this process could use
        self.settings = self._given.settings
        self.dropped_ids: set[str] = set()
        self.is_dropped = False  # whether a model of this name was dropped while the process ran

    @property
    def version(self) -> int:
        return self._followed.version

    @property
    def record_id(self) -> str:
        return self._records.model.id if self._records.model else ""

    def note_model(self) -> None:
        """A model of this name exists again, so an earlier drop no longer counts."""
        self.is_dropped = False

    def preview_start(self, client: Client) -> None:
        """Set `settings` as the first `refresh` will, and raise what that would raise. It stores nothing."""
        model = StoredSettings(client, self._given)
        records = model.started(model.store.read(), self._role, self._clock.time())
        self.settings = with_values(model.given.settings, records.values)

    def refresh(self, client: Client, at_once: bool = False) -> None:
        """Look at Redis, unless that was done a moment ago."""
        is_needed = at_once or not self.is_started
        if (is_needed or self._poll.is_due) and self._lock.acquire(blocking=is_needed):
            try:
                self._follow_promotion(client)
                self._follow_record(client)
                self.is_started = True
                self._poll.restart()
                self._send_report(client)
            finally:
                self._lock.release()

    def _follow_promotion(self, client: Client) -> None:
        """A trainer is always given its model's name, so it stays with that, and `promote` can go back to it."""
        found = read_promotion(client, Keys(self.settings))
        known = self._promotion
        if not known or (found and found.time_ms >= known.time_ms):
            self._promotion = found
        elif self._role.stores:
            write_promotion(client, self.settings, known)
            self._promotion = read_promotion(client, Keys(self.settings)) or known
        if not self._given.names_a_model and self._promotion and self._promotion.name != self.settings.model.name:
            self._switch_to(client, self._promotion.name)

    def _switch_to(self, client: Client, name: str) -> None:
        """This is no start, so a reader adds only those of its own settings that the model lacks."""
        given = self._given.for_model(name)
        if self.is_started and self._role.stores:
            stored = StoredSettings(client, given).values()
            lacking = given.only(lambda key: not is_under(key, stored))
            self._store_start(StoredSettings(client, Given(given.settings, lacking.values)), Records())
        self.settings = given.settings
        self._forget_model()
        self._followed = Records()
        self._report.expire()
        self.is_dropped = False

    def _follow_record(self, client: Client) -> None:
        store = SettingsStore(client, self.settings)
        digests, dropped_ids = store.digests()
        self._follow_drops(store, dropped_ids)
        if self.is_started and digests == self._digests:
            return
        records = store.update(self._latest) if self._role.stores else self._latest(store.read())
        if not self._is_stored:
            model = StoredSettings(client, self._given.for_model(self.settings.model.name))
            records = self._store_start(model, records)
        if records:
            self._adopt(records)
        self._keep(records)

    def _follow_drops(self, store: SettingsStore, found: set[str]) -> None:
        lost = self.dropped_ids - found if len(found) < KEPT_DROPS else set()
        for record_id in lost if self._role.stores else ():
            store.note_dropped(record_id)
        self.dropped_ids = found | lost
        if self.record_id in self.dropped_ids:
            self._forget_model()
            self.is_dropped = True

    def _keep(self, records: Records) -> None:
        self._records = records
        self._digests = tuple(map(digest_of, records))

    def _forget_model(self) -> None:
        self._keep(Records(None, self._records.campaigns))

    def _latest(self, found: Records) -> Records:
        return self._records.joined(found, self._clock.time())

    def _store_start(self, model: StoredSettings, known: Records) -> Records:
        """A reader goes by its own settings until a trainer has stored some. `known` is what was last read."""

        def start(found: Records) -> Records:
            records = Records(found.model or known.model, found.campaigns or known.campaigns)
            return model.started(records, self._role, self._clock.time()) if records or self._role is TRAIN else found

        stored = model.store.update(start)
        self._is_stored = bool(stored)
        return stored

    def _adopt(self, records: Records) -> None:
        before = self._followed
        if before and (before.version, before.values) == (records.version, records.values):
            return
        own = {} if self._role.stores else self._given.values
        try:
            settings = with_values(self.settings, records.values, own)
            check_paths(settings)
        except SettingsError as error:
            if not self.is_started:
                raise SettingsError(f"The stored settings do not suit this process. {error}") from None
            log.warning("`%s` cannot follow version %d of the settings. %s", self._role.name, records.version, error)
            return
        if before:
            change = before.change_to(records.values)
            changes = printable("; ".join(change.lines(_LOGGED_CHARACTERS))) or "no value differs"
            log.info("`%s` follows version %d of the settings: %s.", self._role.name, records.version, changes)
        elif self.is_started:
            log.info("`%s` follows version %d of the stored settings.", self._role.name, records.version)
        self.settings = settings
        self._followed = records
        self._report.expire()

    def _send_report(self, client: Client) -> None:
        if not self._report.is_due:
            return
        stored = self._followed.values
        own = stored if self._role.stores else combined(stored, self._given.values)
        own_keys = sorted(key for key in stored | own if stored.get(key) != own.get(key))
        report = Report(self.settings.redis.prefix, self.settings.model.name, self._role.name, self.version, own_keys)
        send_report(client, report)
        self._report.restart()
