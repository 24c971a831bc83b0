"""Defines the errors that a user can fix. Each message says what is wrong, the value, and the way out."""


class BprError(Exception):
    """The base of every expected failure: the command line prints it as one message, with no traceback."""


class SettingsError(BprError, ValueError):
    """A setting is unknown, has an impossible value, or contradicts the stored model."""


class InputError(BprError, ValueError):
    """A file or an argument cannot be read."""


REJECT_REASONS = [
    "too_large",
    "too_deep",
    "too_many_items",
    "not_json",
    "not_avro",
    "unknown_schema",
    "bad_schema",
    "not_an_object",
    "missing_user",
    "missing_item",
    "bad_user",
    "bad_item",
    "bad_type",
    "bad_timestamp",
    "bad_order",
    "bad_field",
    "catalogue_full",
]

# Why a readable message gives no event, and what to do where that was not meant. The names label a metric.
IGNORE_REASONS = {
    "tombstone": "They have no value.",
    "event_type": "Their types do not count. Check events.preset, and that events.weights names those at events.type.",
    "ignored_id": (
        "Their user or item is left out, or is a placeholder such as 'undefined'. Check the producer, and "
        "events.ignore_users, events.ignore_items and events.keep_ids."
    ),
    "erased_user": "They are dated before their user's erasure. Check that events.timestamp names the event's time.",
    "before_backfill": (
        "They reached Kafka before the backfill ran, and are dated before the backfill's end. Check that "
        "events.timestamp names a time and not a count of days, and that the files' times were in UTC or had a zone."
    ),
    "ignored_period": "They are dated within events.ignore_periods. Check that each period ends when it should.",
    "duplicate": "They repeat the user, type, id and items of a recent one. Check that events.id names a unique id.",
}


class RejectedError(InputError):
    """One message or row cannot be read. `reason` is one of REJECT_REASONS, which label a metric."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class RuleError(BprError, ValueError):
    """A rule of a list names a field that no item has, or does not suit the field's type."""


class ServerError(BprError):
    """Kafka or Redis cannot be reached or started, or refuses us."""


class UnreachableError(ServerError):
    """Kafka does not answer at the start, and nothing shows that its address is right."""

    def __init__(self, obstacle: str) -> None:
        super().__init__(f"{obstacle}. Start it, or check --kafka and kafka.options.")


class ForbiddenTopicError(ServerError):
    """Kafka does not let this user read or write a topic."""

    def __init__(self, topic: str) -> None:
        super().__init__(f"Kafka does not let this user read the topic {topic}. Grant it Read on that topic.")


class RegistryError(ServerError):
    """The schema registry does not answer, or refuses us. The messages that need it may well be good."""


class GapError(ServerError):
    """Kafka no longer has the records at the model's stored offsets."""


class StoredModelError(BprError):
    """The model in Redis is absent, damaged, or in a format that this version cannot read."""
