"""Every metric that the services export. They are updated once a batch, never once an event."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

# Loss and AUC are means over about this many of the latest events.
_SMOOTHING_EVENTS = 5000


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


class ServiceMetrics:
    def __init__(self, registry: CollectorRegistry, service: str) -> None:
        self._registry = registry
        self.ready = self._gauge(f"{service}_ready", f"1 while the {service} can do its work")
        self.redis_up = self._gauge(f"{service}_redis_up", f"0 while Redis fails the {service}'s requests")
        self.active = self._gauge(f"{service}_active", f"1 for the {service} that writes, 0 for a standby")
        self.loads = self._counter(f"{service}_loads_total", f"Times that the {service} loaded a checkpoint")

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"bpr_{name}", text, registry=self._registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"bpr_{name}", text, labels, registry=self._registry)

    def _histogram(self, name: str, text: str) -> Histogram:
        buckets = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
        return Histogram(f"bpr_{name}", text, buckets=buckets, registry=self._registry)


class TrainerMetrics(ServiceMetrics):
    def __init__(self, registry: CollectorRegistry) -> None:
        super().__init__(registry, "trainer")
        events = self._counter("events_total", "Events consumed by this process", "outcome")
        self.learned, self.ignored, self.rejected = map(events.labels, ("learned", "ignored", "rejected"))
        self.reasons = self._counter("rejected_total", "Messages that could not be read", "reason")
        self.steps = self._counter("sgd_steps_total", "Gradient steps, fresh and replayed")
        self.lag = self._gauge("consumer_lag_events", "Records that wait to be learned; NaN during an outage")
        self.kafka_up = self._gauge("kafka_up", "0 while the broker does not answer")
        self.checkpoint_time = self._gauge("checkpoint_timestamp_seconds", "When the last checkpoint was made")
        self.checkpoint_size = self._gauge("checkpoint_size_bytes", "The snapshot and its deltas")
        self.checkpoint_pause = self._histogram("checkpoint_pause_seconds", "How long learning paused for one")
        self.users = self._gauge("users", "Users in the model")
        self.items = self._gauge("items", "Items in the model")
        self.reservoir = self._gauge("reservoir_entries", "Events kept for replay")
        self._loss = self._gauge("training_loss", "BPR loss of recent events, before they were learned")
        self._auc = self._gauge("prequential_auc", "Share of negatives that ranked below recent events")
        self._trials = self._loss_sum = self._auc_sum = 0.0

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
    def __init__(self, registry: CollectorRegistry) -> None:
        super().__init__(registry, "reader")
        self.published = self._counter("lists_published_total", "Lists written to Redis")
        self.swept = self._counter("lists_swept_total", "Of those, the refreshed lists of idle users")
        self.events = self._gauge("reader_events", "Events in the reader's copy of the model")
        self.queue_depth = self._gauge("publish_queue_users", "Users whose new events are not yet in their list")
        self.freshness = self._histogram("freshness_seconds", "From a record's time in Kafka to its list in Redis")
