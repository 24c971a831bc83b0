"""Declares every metric that the services export. They are updated once a batch, never once an event."""

from collections.abc import Iterable
from functools import cache
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.registry import Collector

from bpr_stream.attribution.figures import MEASURES
from bpr_stream.errors import IGNORE_REASONS, REJECT_REASONS
from bpr_stream.events.control import ACTIONS
from bpr_stream.events.surges import LIMITS
from bpr_stream.services.bulk_histogram import BulkHistogram
from bpr_stream.settings import Settings
from bpr_stream.store.vitals import Vitals

# Loss and AUC are means over about this many of the latest events.
_SMOOTHING_EVENTS = 5000
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)  # in seconds


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def _value(series: Collector) -> float:
    (family,) = series.collect()
    return family.samples[0].value


class _Services(Collector):
    """Joins the metrics of a registry's services, as a page may name each family only once."""

    def __init__(self) -> None:
        self.labels: dict[CollectorRegistry, dict[str, str]] = {}

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for own, labels in self.labels.copy().items():
            for family in own.collect():
                samples = [sample._replace(labels=sample.labels | labels) for sample in family.samples]
                family.samples = []
                families.setdefault(family.name, family).samples += samples
        return families.values()


_services = WeakKeyDictionary[CollectorRegistry, _Services]()


class ServiceMetrics:
    """The series that every trainer, reader and server exports."""

    HAS_STANDBYS = True

    def __init__(self, registry: CollectorRegistry, service: str, shard: int | None = None) -> None:
        """Give `shard` only where the model has several: it becomes a label of every series."""
        self._service = service
        self._shard = shard
        self._registry = CollectorRegistry()
        if registry not in _services:
            registry.register(_services.setdefault(registry, _Services()))
        self._shown = _services[registry].labels
        self._shown[self._registry] = {} if shard is None else {"shard": str(shard)}
        self._info = self._gauge("model_info", "1 for the model that a service has", "model", "shard", "kind", "role")
        self.ready = self._gauge(f"{service}_ready", f"1 while the {service} can do its work")
        self.redis_up = self._gauge(f"{service}_redis_up", f"0 while Redis fails the {service}'s requests")
        self.active = self._gauge(f"{service}_active", f"1 for the {service} that writes, 0 for a standby")
        if not self.HAS_STANDBYS:
            self._registry.unregister(self.active)
        versions = self._gauge("config_version", "The version of the stored settings that a service follows", "role")
        self.config_version = versions.labels(service)
        self.loads = self._counter(f"{service}_loads_total", f"Times that the {service} loaded a checkpoint")

    def name_model(self, settings: Settings) -> None:
        self._info.clear()
        self._info.labels(settings.model.name, self._shard or 0, settings.model.kind, self._service).set(1)

    def remove(self) -> None:
        """Take these series off the page, as when their shard has moved to another process."""
        self._shown.pop(self._registry, None)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"bpr_{name}", text, labels, registry=self._registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"bpr_{name}", text, labels, registry=self._registry)

    def _histogram(self, name: str, text: str) -> Histogram:
        return Histogram(f"bpr_{name}", text, buckets=_BUCKETS, registry=self._registry)


class TrainerMetrics(ServiceMetrics):
    """The series of one shard's trainer."""

    def __init__(self, registry: CollectorRegistry, shard: int | None = None) -> None:
        super().__init__(registry, "trainer", shard)
        events = self._counter("events_total", "Events consumed by this process", "outcome")
        self.learned, self.ignored, self.rejected = map(events.labels, ("learned", "ignored", "rejected"))
        self.reasons = self._counter("rejected_total", "Messages that could not be read", "reason")
        for reason in REJECT_REASONS:  # a series that appears at 1 has no rate
            self.reasons.labels(reason)
        self.ignored_reasons = self._counter("ignored_total", "Readable messages that gave no event", "reason")
        for reason in IGNORE_REASONS:
            self.ignored_reasons.labels(reason)
        self.shown = events.labels("shown")  # messages and not items, as alerts compare the sum with the lag
        self.wake_ups = self._counter("wake_ups_total", "Users whose lists were refreshed for a message with no event")
        self.recorded = self._counter("recorded_events_total", "Events of the types that lists' `had` names")
        self.kept_impressions = self._counter("kept_impressions_total", "Impressions that lists' rules count")
        self.most_aliases = self._gauge("most_aliases", "The most ids that were merged into one account")
        self.trials = self._counter("served_trials_total", "Live events that were scored against the lists in Redis")
        hits = self._counter("served_hits_total", "Trials whose item was in the list's top ten", "list")
        self.served_hits, self.trending_hits = map(hits.labels, ("served", "trending"))
        self.control_messages = self._counter("orders_total", "Messages read from the control topic", "op")
        for action in ACTIONS:
            self.control_messages.labels(action)
        self.catalogue_updates = self._counter("catalogue_updates_total", "The catalogue's messages", "outcome")
        for outcome in "applied", "removed", "ignored", "rejected":
            self.catalogue_updates.labels(outcome)
        self.catalogue_lag = self._gauge("catalogue_lag_messages", "The catalogue's unread messages; NaN in an outage")
        self._catalogue_items = self._gauge("catalogue_items", "Items in the catalogue")
        self.variants = self._gauge("catalogue_variants", "Items in the catalogue that are variants of a product")
        self.catalogued = self._counter("catalogued_events_total", "Learned events whose item the catalogue had")
        self.basket_lines = self._gauge("basket_lines", "Items in all the baskets that the model has learned")
        arm = "experiment", "arm"
        self.arm_users = self._gauge("experiment_users", "Users who have joined an arm of the running experiment", *arm)
        self.arm_mean = self._gauge("experiment_goal_per_user", "The goal's events or value, per user of an arm", *arm)
        self.arm_lift = self._gauge(
            "experiment_lift_ratio", "An arm's lift over the control; 0.1 is 10%", *arm, "bound"
        )
        self.wrong_split = self._gauge("experiment_wrong_split", "1 if the arms' sizes defy the plan", "experiment")
        self.row_figures = [
            self._gauge(f"row_{measure}", f"A busy row's {measure} in the last 7 days", "row") for measure in MEASURES
        ]
        self.open_clicks = self._gauge("open_clicks", "Clicks in rows that are kept for a sale that may follow")
        self.split_users = self._gauge("split_users_ratio", "Share of users with events on more than one shard")
        self.surge = self._gauge("surge_ratio", "The most that one id's share of events is above its usual", "of")
        for kind in LIMITS:
            self.surge.labels(kind)
        self.steps = self._counter("sgd_steps_total", "Gradient steps, fresh and replayed")
        self.lag = self._gauge("consumer_lag_events", "Records that wait to be learned; NaN during an outage")
        self.kafka_up = self._gauge("kafka_up", "0 until the broker has answered, and while it does not")
        self.checkpoint_time = self._gauge("checkpoint_timestamp_seconds", "When the last checkpoint was made")
        self.checkpoint_size = self._gauge("checkpoint_size_bytes", "The snapshot and its deltas")
        self.format = self._gauge("model_format", "The stored format that the trainer writes")
        self.checkpoint_pause = self._histogram("checkpoint_pause_seconds", "How long learning paused to save")
        self.users = self._gauge("users", "Users in the model")
        self.items = self._gauge("items", "Items in the model")
        self.reservoir = self._gauge("reservoir_entries", "Events kept for replay")
        self._users_limit = self._gauge("users_limit", "Past this many, users are evicted")
        self._items_limit = self._gauge("items_limit", "Past this many, items are evicted")
        self.reservoir_capacity = self._gauge("reservoir_capacity_entries", "The most events kept for replay")
        self._loss = self._gauge("training_loss", "BPR loss of recent events, before they were learned")
        self._auc = self._gauge("prequential_auc", "Share of negatives that ranked below recent events")
        self._trials = 0.0
        self._loss_sum = 0.0
        self._auc_sum = 0.0

    def vitals(self, now: float) -> Vitals:
        counts = map(_value, (self.learned, self.lag, self.trials, self.served_hits, self.trending_hits))
        return Vitals(now, *counts)  # JSON has null for a lag of NaN

    def note_limits(self, settings: Settings) -> None:
        self._users_limit.set(settings.limits.max_users)

    def note_catalogue(self, items: int, item_limit: int) -> None:
        """A large catalogue raises the limit on items."""
        self._catalogue_items.set(items)
        self._items_limit.set(item_limit)

    def note_health(self, steps: int, trials: int, loss_sum: float, auc_sum: float) -> None:
        self.steps.inc(steps)
        if trials:
            kept = (1 - 1 / _SMOOTHING_EVENTS) ** trials
            self._trials = kept * self._trials + trials
            self._loss_sum = kept * self._loss_sum + loss_sum
            self._auc_sum = kept * self._auc_sum + auc_sum
            self._loss.set(self._loss_sum / self._trials)
            self._auc.set(self._auc_sum / self._trials)


class ReaderMetrics(ServiceMetrics):
    """The series of one shard's reader."""

    def __init__(self, registry: CollectorRegistry, shard: int | None = None) -> None:
        super().__init__(registry, "reader", shard)
        self.published = self._counter("lists_published_total", "Lists written to Redis")
        self.swept = self._counter("lists_swept_total", "Of those, the refreshed lists of idle users")
        self.given_way = self._counter("lists_given_way_total", "Users' keys deleted, as trending had become better")
        self.age_limit = self._gauge("list_age_limit_events", "The age at which a user's key gives way to trending")
        self.similar = self._counter("similar_lists_published_total", "Lists of similar items written to Redis")
        self.together = self._counter("together_lists_published_total", "Lists of items bought together written")
        self.repaired = self._counter("lists_repaired_total", "Lists rewritten because an item had to leave them")
        self.ranked = self._counter("ranked_lists_total", "Lists of users that were ranked and written", "list")
        self.short = self._counter("short_lists_total", "Of those, lists with fewer items than their size", "list")
        self.blocked = self._gauge("lists_blocked", "1 while a list's rules do not suit the catalogue", "list")
        self.campaign_live = self._gauge("campaign_live", "1 while a campaign acts on lists", "campaign")
        self.arm_blocked = self._gauge(
            "experiment_arm_blocked", "1 while an arm's users get the main list instead", "experiment", "arm"
        )
        self.events = self._gauge("reader_events", "Events in the reader's copy of the model")
        self.parts = self._gauge("reader_parts", "How many readers divide the shard's users, by --part")
        self.queue_depth = self._gauge("publish_queue_users", "Users whose new events are not yet in their list")
        self.coverage = self._gauge("catalogue_coverage_ratio", "Share of items in a list written in the last hour")
        self.blend_weight = self._gauge("blend_weight", "The weights that lists are ranked by", "feature", "gate")
        self.freshness = BulkHistogram(
            "bpr_freshness_seconds", "From a record's time in Kafka to its list in Redis", _BUCKETS, self._registry
        )

    def vitals(self, now: float) -> Vitals:
        count, seconds = self.freshness.count_and_sum
        return Vitals(now, fresh_lists=count, fresh_seconds=seconds)


class ServerMetrics(ServiceMetrics):
    """Of the server's copy of one shard. It is ready while it follows the feed, and answers also while it is not."""

    HAS_STANDBYS = False

    def __init__(self, registry: CollectorRegistry, shard: int | None = None) -> None:
        super().__init__(registry, "server", shard)
        self.events = self._gauge("server_events", "Events in the server's copy of the model")


class RequestMetrics:
    """Of all the queries that a process answers over HTTP."""

    NAME = "bpr_request_seconds"

    def __init__(self, registry: CollectorRegistry) -> None:
        buckets = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
        text = "From a query's headers to its answer"
        labels = ("route", "status")
        self.seconds = cache(Histogram(self.NAME, text, labels, buckets=buckets, registry=registry).labels)


class ConsoleMetrics(RequestMetrics):
    """Of the console's pages, which would otherwise count towards the latency of queries."""

    NAME = "bpr_console_request_seconds"
