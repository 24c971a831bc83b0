"""Defines the dashboard's rows of panels, each with its queries, its unit and what a bad reading looks like.

Only `bpr_model_info` names the model, so every query takes that label from it. A series has no shard label where
its model has one shard: the empty alternative in `shard=~"$shard|"` lets it through.
"""

from dataclasses import dataclass

from grafana_foundation_sdk.models import units


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    description: str
    queries: dict[str, str]  # by legend
    minimum: float | None = 0


def chosen(metric: str, *matchers: str) -> str:
    return metric + "{" + ", ".join([*matchers, 'shard=~"$shard|"']) + "}"


def with_model(role: str, query: str) -> str:
    info = f'bpr_model_info{{role=~"{role}", model=~"$model", shard=~"$shard", instance=~"$instance"}}'
    return f"({query}) * on (job, instance) group_left (model) topk by (job, instance) (1, {info})"


def active(role: str, query: str) -> str:
    """Keep only active services: a standby's gauges are zero, or frozen at the moment when it was displaced."""
    return with_model(role, f"({query}) and on (job, instance, shard) bpr_{role}_active == 1")


def gauge(role: str, metric: str, combine: str = "sum", condition: str = "") -> str:
    return f"{combine} by (model) ({active(role, chosen(metric) + condition)})"


def rate(role: str, series: str, by: str = "model", window: str = "$__rate_interval") -> str:
    return f"sum by ({by}) ({with_model(role, f'rate({series}[{window}])')})"


def quantile(share: float, role: str, histogram: str) -> str:
    return f"histogram_quantile({share}, {rate(role, chosen(f'{histogram}_bucket'), 'model, le')})"


def hits(name: str) -> str:
    return rate("trainer", chosen("bpr_served_hits_total", f'list="{name}"'), window="5m")


def fill(metric: str, limit: str) -> str:
    return f"max by (model) ({active('trainer', f'{chosen(metric)} / ({limit} > 0)')})"


def by_list(counter: str) -> str:
    return rate("reader", chosen(counter), "model, list")


def by_arm(role: str, metric: str, *labels: str) -> str:
    return f"max by ({', '.join(['model', 'experiment', 'arm', *labels])}) ({active(role, chosen(metric))})"


def percentiles(role: str, histogram: str) -> dict[str, str]:
    return {f"{{{{model}}}} p{100 * share:.0f}": quantile(share, role, histogram) for share in (0.5, 0.9, 0.99)}


LEARNED = rate("trainer", chosen("bpr_events_total", 'outcome="learned"'))
TRIALS = rate("trainer", chosen("bpr_served_trials_total"), window="5m")

GOOD = [
    Panel(
        "Hit rate, served against trending",
        units.PercentUnit,
        "How often an event's item was in the top ten of the list in Redis just before it, over 5 minutes. "
        "Bad: served below trending. A gap is an idle topic or a backlog. This is no A/B test.",
        {f"{{{{model}}}} {name}": f"{hits(name)} / ({TRIALS} > 0)" for name in ("served", "trending")},
    ),
    Panel(
        "Catalogue coverage",
        units.PercentUnit,
        "The share of items that were in a list written in the last hour. Bad: a fall that stays, as everyone "
        "gets the same few items. It starts from zero when a reader loads the model.",
        {"{{model}}": gauge("reader", "bpr_catalogue_coverage_ratio", "avg")},
    ),
    Panel(
        "Prequential AUC",
        units.PercentUnit,
        "The share of negatives that the factors ranked below recent events, before learning them. "
        "Bad: near 50%, which is chance.",
        {"{{model}}": gauge("trainer", "bpr_prequential_auc", "avg", " > 0")},
        minimum=None,
    ),
    Panel(
        "Loss",
        units.Number,
        "The BPR loss of recent events, before they were learned. Bad: a lasting climb. "
        "It does not compare between kinds of model.",
        {"{{model}}": gauge("trainer", "bpr_training_loss", "avg", " > 0")},
    ),
    Panel(
        "The blend's weights: $gate",
        units.Number,
        "What each feature counts for in a list, under the chosen gate; an mf model has none. "
        "Bad: weights that keep swinging or growing.",
        {
            "{{model}} {{feature}}": "avg by (model, feature) ({})".format(
                active("reader", chosen("bpr_blend_weight", 'gate="$gate"'))
            )
        },
        minimum=None,
    ),
]

FRESH = [
    Panel(
        "Freshness",
        units.Seconds,
        "From a record's time in Kafka to its user's list in Redis. Bad: seconds, outside a backlog; "
        "or a gap while events flow.",
        percentiles("reader", "bpr_freshness_seconds"),
    ),
    Panel(
        "Consumer lag",
        units.Short,
        "Records in Kafka that wait to be learned. Bad: a climb; or a gap, when Kafka or the trainer is down.",
        {"{{model}}": gauge("trainer", "bpr_consumer_lag_events")},
    ),
    Panel(
        "Queue depth",
        units.Short,
        "Users whose new events are not yet in their list. Bad: a queue that does not drain.",
        {"{{model}}": gauge("reader", "bpr_publish_queue_users")},
    ),
    Panel(
        "Checkpoint age",
        units.Seconds,
        "Since the model was last saved, in the oldest shard. Bad: well past checkpoint.interval_seconds while "
        "events flow. It climbs harmlessly on an idle topic.",
        {"{{model}}": "time() - " + gauge("trainer", "bpr_checkpoint_timestamp_seconds", "min", " > 0")},
    ),
    Panel(
        "Active and ready",
        units.Short,
        "Trainers and readers that are at work, without their standbys. Bad: fewer trainers than shards, "
        "or fewer readers for the published model.",
        {
            f"{{{{model}}}} {role}s": "sum by (model) ({})".format(
                with_model(role, f"{chosen(f'bpr_{role}_active')} * bpr_{role}_ready")
            )
            for role in ("trainer", "reader")
        },
    ),
]

TRAFFIC = [
    Panel(
        "Events by outcome",
        units.EventsPerSecond,
        "Bad: learned falls to zero, or turns into ignored after a change of events.weights or of the producers.",
        {"{{model}} {{outcome}}": rate("trainer", chosen("bpr_events_total"), "model, outcome")},
    ),
    Panel(
        "Rejects by reason",
        units.MessagesPerSecond,
        "Messages that could not be read. Bad: any lasting rate; `bpr-stream dead-letters` shows them.",
        {"{{model}} {{reason}}": rate("trainer", chosen("bpr_rejected_total"), "model, reason")},
    ),
    Panel(
        "Ignored by reason",
        units.MessagesPerSecond,
        "Readable messages that gave no event. Bad: a new reason, or a leap in ignored_id or duplicate.",
        {"{{model}} {{reason}}": rate("trainer", chosen("bpr_ignored_total"), "model, reason")},
    ),
    Panel(
        "Surge of one id",
        units.PercentUnit,
        "How far one id's share of events is above its usual share. Bad: an item over 50%, or a placeholder such as "
        "undefined over 5%. `bpr-stream doctor` names the id.",
        {"{{model}} {{of}}": f"max by (model, of) ({active('trainer', chosen('bpr_surge_ratio'))})"},
    ),
    Panel(
        "Control messages",
        units.OpsPerSecond,
        "Read from the control topic. Bad: none after you have sent some, or a burst that nobody meant to send.",
        {"{{model}} {{op}}": rate("trainer", chosen("bpr_orders_total"), "model, op")},
    ),
    Panel(
        "Split users",
        units.PercentUnit,
        "The share of users with events on more than one shard. Bad: above 5%, as when producers do not key by user.",
        {"{{model}}": gauge("trainer", "bpr_split_users_ratio", "max")},
    ),
    Panel(
        "Gradient steps",
        units.OpsPerSecond,
        "Fresh and replayed. Bad: none while events are learned, as when no user id ever comes twice.",
        {"{{model}}": rate("trainer", chosen("bpr_sgd_steps_total"))},
    ),
    Panel(
        "Lists written",
        units.WritesPerSecond,
        "Users' and trending lists, of those the idle users', and items' lists. Bad: none while events are learned.",
        {
            "{{model}} all": rate("reader", chosen("bpr_lists_published_total")),
            "{{model}} swept": rate("reader", chosen("bpr_lists_swept_total")),
            "{{model}} gave way": rate("reader", chosen("bpr_lists_given_way_total")),
            "{{model}} woken": rate("trainer", chosen("bpr_wake_ups_total")),
            "{{model}} similar": rate("reader", chosen("bpr_similar_lists_published_total")),
            "{{model}} together": rate("reader", chosen("bpr_together_lists_published_total")),
        },
    ),
]

CATALOGUE = [
    Panel(
        "Blocked lists",
        units.Short,
        "1 while a list is left as it is, because its rules do not suit the catalogue. The main list has no name. "
        "Bad: 1 once the catalogue is loaded; the reader's log says why.",
        {"{{model}} {{list}}": f"max by (model, list) ({active('reader', chosen('bpr_lists_blocked'))})"},
    ),
    Panel(
        "Short lists",
        units.PercentUnit,
        "The share of users' lists that were written with fewer items than their size. "
        'Bad: a rise, as when few items pass a rule. It is normal under had = "only".',
        {"{{model}} {{list}}": f"{by_list('bpr_short_lists_total')} / ({by_list('bpr_ranked_lists_total')} > 0)"},
    ),
    Panel(
        "Catalogue size",
        units.Short,
        "Items in the catalogue, and how many of them are variants. Bad: a sudden fall; no variants with "
        "catalogue.parent; or nearing limits.max_items, past which new ones are rejected.",
        {"{{model}} " + name: gauge("trainer", f"bpr_catalogue_{name}", "max") for name in ("items", "variants")},
    ),
    Panel(
        "Catalogue lag",
        units.Short,
        "Messages that wait to be read, in the slowest shard. Bad: it stays above zero outside a load, "
        "so lists follow old stock.",
        {"{{model}}": gauge("trainer", "bpr_catalogue_lag_messages", "max")},
    ),
    Panel(
        "Catalogue updates",
        units.MessagesPerSecond,
        "Messages by outcome. Bad: any rejected, which `bpr-stream dead-letters` shows; or none while stock changes.",
        {"{{model}} {{outcome}}": rate("trainer", chosen("bpr_catalogue_updates_total"), "model, outcome")},
    ),
    Panel(
        "Events with a catalogued item",
        units.PercentUnit,
        "The share of learned events whose item the catalogue has. "
        "Bad: low while there is a catalogue, as when it has other ids than the events.",
        {"{{model}}": f"{rate('trainer', chosen('bpr_catalogued_events_total'))} / ({LEARNED} > 0)"},
    ),
    Panel(
        "Repaired lists",
        units.WritesPerSecond,
        "Lists written again because an item had to leave them. Bad: a lasting high rate, as when a popular item "
        "keeps going in and out of stock.",
        {"{{model}}": rate("reader", chosen("bpr_lists_repaired_total"))},
    ),
]

CAPACITY = [
    Panel(
        "Users and items",
        units.Short,
        "At the last checkpoint; items in the largest shard. Bad: either grows by one with every event, "
        "a sign of ids that never come again.",
        {"{{model}} users": gauge("trainer", "bpr_users"), "{{model}} items": gauge("trainer", "bpr_items", "max")},
    ),
    Panel(
        "Against their limits",
        units.PercentUnit,
        "Of limits.max_users and limits.max_items, in the fullest shard. Past 100%, ids are evicted, but never the "
        "catalogue's items, which may raise the limit. Bad: items near it, or users falling from it many times a day.",
        {f"{{{{model}}}} {name}": fill(f"bpr_{name}", f"bpr_{name}_limit") for name in ("users", "items")},
    ),
    Panel(
        "Reservoir",
        units.PercentUnit,
        "Entries kept for replay, of reservoir.capacity. Full is normal. Bad: it stays near empty while events flow.",
        {"{{model}}": fill("bpr_reservoir_entries", "bpr_reservoir_capacity_entries")},
    ),
    Panel(
        "Memory",
        units.BytesIEC,
        "Resident memory of each process, standbys too. Bad: near the machine's or the container's limit, "
        "or growing while users and items do not.",
        {"{{model}} {{instance}}": with_model("trainer|reader|server", "process_resident_memory_bytes")},
    ),
    Panel(
        "Checkpoint size",
        units.BytesIEC,
        "The snapshot and its deltas; a sawtooth is normal. Bad: peaks above half of Redis's memory.",
        {"{{model}}": gauge("trainer", "bpr_checkpoint_size_bytes")},
    ),
]

QUERIES = [
    Panel(
        "Queries by status",
        units.RequestsPerSecond,
        "Those that `serve` answered. Bad: any 5xx; or 4xx after a release of your application, which gets the cause.",
        {"{{model}} {{route}} {{status}}": rate("server", chosen("bpr_request_seconds_count"), "model, route, status")},
    ),
    Panel(
        "Query time",
        units.Seconds,
        "From a query's headers to its answer, without any wait before that. Bad: tens of milliseconds, as from very "
        "long lists or a `where` that is seldom the same twice.",
        percentiles("server", "bpr_request_seconds"),
    ),
    Panel(
        "Servers that follow the model",
        units.Short,
        "1 while each of a server's shards follows its feed. Bad: 0, when it has no model or answers from an old copy.",
        {"{{model}} {{instance}}": f"min by (model, instance) ({with_model('server', chosen('bpr_server_ready'))})"},
    ),
]

ARM = "{{model}} {{experiment}} {{arm}}"

EXPERIMENT = [
    Panel(
        "Lift over the control",
        units.PercentUnit,
        "Of the running experiment's goal per user, with an interval that holds however often you look. An arm wins "
        "when `low` is above 0. Bad: `high` below 0, when the arm does harm.",
        {ARM + " {{bound}}": by_arm("trainer", "bpr_experiment_lift_ratio", "bound") + " > -Inf < Inf"},
        minimum=None,
    ),
    Panel(
        "Goal per user",
        units.Short,
        "The events or value of each arm's users since they joined. Bad: zero, when the goal names no event that "
        "arrives, or events.value no number.",
        {ARM: by_arm("trainer", "bpr_experiment_goal_per_user")},
    ),
    Panel(
        "Users by arm",
        units.Short,
        "Those who have had an event since the start. Bad: far from the arms' weights.",
        {ARM: by_arm("trainer", "bpr_experiment_users")},
    ),
    Panel(
        "Arms that are not served",
        units.Short,
        "Bad: 1, when a reader lacks the arm's list or model, and gives its users the main list.",
        {ARM: by_arm("reader", "bpr_experiment_arm_blocked")},
    ),
]

ROWS = {
    "Is it good?": GOOD,
    "Does it earn?": EXPERIMENT,
    "Is it fresh?": FRESH,
    "Traffic": TRAFFIC,
    "Catalogue": CATALOGUE,
    "Capacity": CAPACITY,
    "Queries over HTTP": QUERIES,
}
