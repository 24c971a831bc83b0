"""What the services share: taking over, standing by, and riding out an outage of Redis."""

import logging
import time
from abc import ABC, abstractmethod
from threading import Event
from typing import TYPE_CHECKING, Protocol

from bpr_stream.services.metrics import ServiceMetrics
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, SupersededError
from bpr_stream.store.connection import REDIS_ERRORS, address, recover
from bpr_stream.store.ownership import DisplacedError, NotPromotedError, RewoundError

if TYPE_CHECKING:
    from bpr_stream.services.settings_follower import SettingsFollower

log = logging.getLogger(__name__)

STUCK_SECONDS = 300  # far longer than loading a large model takes
_STANDBY_SECONDS = 0.5
_BACKOFF_SECONDS = (0.05, 2.0)


class ModelGoneError(Exception):
    """Redis no longer holds the model, and this process may not start a new one in its place."""


class Clock(Protocol):
    """The module `time`, or a simulation's stand-in for it."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class ActiveLoop(Protocol):
    """A service's work from taking over until it stops or loses its place. Redis errors leave it able to go on."""

    def work(self) -> float:
        """Do one short piece, and return how many seconds to rest."""

    def finish(self) -> None: ...

    @property
    def problem(self) -> str | None: ...


class Worker(Protocol):
    """A service, or a supervisor of several."""

    NAME: str

    @property
    def problem(self) -> str | None: ...

    @property
    def stepped_at(self) -> float: ...

    def run(self, stop: Event) -> None: ...


def model_title(settings: Settings, shard: int) -> str:
    return (f"shard {shard} of " if settings.scale.shards > 1 else "") + f"the model {settings.model.name!r}"


class Service(ABC):
    """One shard's trainer, reader or server, which is either at work or standing by."""

    NAME: str

    def __init__(
        self, follower: "SettingsFollower", checkpoints: Checkpoints, metrics: ServiceMetrics, clock: Clock = time
    ) -> None:
        self._follower = follower
        self._checkpoints = checkpoints
        self._client = checkpoints.client
        self._metrics = metrics
        self._clock = clock
        self._loop: ActiveLoop | None = None
        self._standing_by = False
        self._outage: str | None = None
        self._gone: str | None = None  # why there is no model that this service can go on with
        self._barred: str | None = None  # why this model may not be published
        self._backoff_seconds = _BACKOFF_SECONDS[0]
        self.stepped_at = clock.monotonic()

    @abstractmethod
    def _take_over(self) -> ActiveLoop: ...

    def _has_vacancy(self) -> bool:
        """Whether a standby may take over now."""
        return True

    def _check_model(self) -> None:
        """Raise the reason why the service must stand by even though nobody else is at work, if there is one."""
        self._checkpoints.head()  # a standby too must exit on a format that it cannot read

    def _follow_settings(self) -> None:
        self._follower.refresh(self._client)

    @property
    def problem(self) -> str | None:
        """Why the service is not ready, if it is not."""
        loop = self._loop
        if loop:
            return self._outage or loop.problem
        return self._outage or (self._gone if self._standing_by else "starting")

    @property
    def is_active(self) -> bool:
        return self._loop is not None

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            rest_seconds = self.step()
            if rest_seconds:
                stop.wait(rest_seconds)
        self.finish()

    def step(self) -> float:
        """Do one short piece of work, and return how many seconds to rest."""
        try:
            rest_seconds = self._step()
            if self._outage:
                log.info("The %s has Redis back.", self.NAME)
            self._outage = None
            self._backoff_seconds = _BACKOFF_SECONDS[0]
        except REDIS_ERRORS as error:
            outage = f"Redis at {address(self._client)} fails: {error}"
            if not self._outage:
                log.warning("%s The %s keeps trying.", outage, self.NAME)
            recover(self._client, error)
            self._outage = outage
            rest_seconds = self._backoff_seconds
            self._backoff_seconds = min(2 * rest_seconds, _BACKOFF_SECONDS[1])
        self.stepped_at = self._clock.monotonic()
        self._metrics.redis_up.set(not self._outage)
        self._metrics.active.set(self.is_active)
        self._metrics.config_version.set(self._follower.version)
        self._metrics.ready.set(not self.problem)
        return rest_seconds

    def finish(self) -> None:
        try:
            if self._loop:
                self._loop.finish()
        except (*REDIS_ERRORS, DisplacedError, RewoundError, ModelGoneError) as error:
            cause = str(error) or "it is no longer the owner"
            log.warning("The %s could not save its last work (%s). The next one does it again.", self.NAME, cause)
        self._loop = None

    def _step(self) -> float:
        try:
            self._follow_settings()
            if self._loop is None:
                self._check_model()
                self._gone = None
                self._barred = None
                if self._standing_by and not self._has_vacancy():
                    return _STANDBY_SECONDS
                self._standing_by = False  # first, as a claim that times out may have landed
                self._loop = self._take_over()
            return self._loop.work()
        except DisplacedError:
            log.warning("Another %s has taken over. This one writes nothing, and stands by until it stops.", self.NAME)
            self._loop = None
            self._standing_by = True
        except NotPromotedError as error:
            if self._barred != str(error):
                log.info("%s This %s writes nothing, and stands by.", error, self.NAME)
            self._loop = None
            self._standing_by = True
            self._barred = str(error)
            return _STANDBY_SECONDS
        except ModelGoneError as error:
            if self._gone != str(error):
                log.warning("%s The %s writes nothing, and stands by.", error, self.NAME)
            self._loop = None
            self._standing_by = True
            self._gone = str(error)
            return _STANDBY_SECONDS
        except (RewoundError, SupersededError):
            log.warning("Redis was emptied or went back to an older state. The %s starts again from it.", self.NAME)
            self._loop = None
        return 0.0


class Timer:
    """Says when something periodic is due."""

    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self.restart()

    @property
    def is_due(self) -> bool:
        return self._clock.monotonic() >= self._due_at

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._due_at - self._clock.monotonic())

    def restart(self) -> None:
        self._due_at = self._clock.monotonic() + self._seconds

    def expire(self) -> None:
        self._due_at = self._clock.monotonic()
