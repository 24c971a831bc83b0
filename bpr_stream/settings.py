"""Every setting, with its default and its bounds. docs/reference.md has their meanings."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from bpr_stream.config.campaigns import MOST_CAMPAIGNS, CampaignSettings
from bpr_stream.config.lists import ListSettings
from bpr_stream.config.placeholders import Placeholders
from bpr_stream.config.presets import PRESETS
from bpr_stream.config.section import ListName, Section, Texts, iso_time, listed
from bpr_stream.errors import SettingsError
from bpr_stream.records import FieldType
from bpr_stream.text.times import to_time_us

# Stored with a model, which cannot be continued under other values.
FIXED = ("model.kind", "model.factors", "model.seed", "scale.shards")


def _dotted(table: Any) -> Any:
    """TOML reads `sasl.username = "x"` as nested tables, where the key was meant whole."""
    if not isinstance(table, Mapping):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{rest}": leaf for rest, leaf in _dotted(value).items()}
        else:
            flat[str(key)] = value
    return flat


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else listed(value)


def _of_preset(name: str) -> Callable[[dict[str, Any]], Any]:
    return lambda earlier: getattr(PRESETS[earlier.get("preset")], name)


def _option_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _with_whole_password(url: SecretStr) -> SecretStr:
    """An address ends at the first `/`, `?` or `#`. The password's start would be taken for it, and shown as such."""
    addresses = re.split(r",(?=\w+://)", url.get_secret_value())
    if any(re.match(r"(rediss?(\+sentinel)?|https?)://[^/?#@]*([/#][^?]*|\?[^=]*)@", each) for each in addresses):
        raise ValueError("percent-encode the password's / as %2F, ? as %3F and # as %23")
    return url


def _as_bearer_token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]*", token.get_secret_value()):
        raise ValueError("a token has only ASCII letters, digits and punctuation, with no space or line break")
    return token


def _period(value: Any) -> tuple[str, str]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("give pairs of times, as in [[2026-03-14T09:00:00Z, 2026-03-14T12:00:00Z]]")
    start, stop = map(iso_time, value)
    if to_time_us(stop) <= to_time_us(start):
        raise ValueError(f"a period must end after it starts, but this one is from {start} to {stop}")
    return start, stop


Period = Annotated[tuple[str, str], BeforeValidator(_period)]
Url = Annotated[SecretStr, AfterValidator(_with_whole_password)]
Name = Annotated[str, Field(pattern=r"^[^{}\s]+$", max_length=200)]  # braces would move Redis's hash tag
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=240)]
Option = Annotated[SecretStr, BeforeValidator(_option_text)]


class ModelSettings(Section):
    """`[model]`: what is learned, and under which name it is stored."""

    name: Name = "default"
    kind: Literal["context", "mf"] = "context"
    factors: int = Field(default=64, ge=1, le=1024)
    seed: int = Field(default=0, ge=0, lt=2**63)
    learning_rate: float | None = Field(default=None, gt=0)
    regularization: float | None = Field(default=None, ge=0)


class ReservoirSettings(Section):
    """`[reservoir]`: how many past events are kept, and how often they are replayed."""

    capacity: int | None = Field(default=None, ge=1, le=2**30)
    steps_per_event: int | None = Field(default=None, ge=1, le=10_000)


class FieldSettings(Section):
    """One table under `[catalogue.fields]`."""

    path: Texts = ()  # none: the field's own name
    type: FieldType | None = None
    learn: bool = True
    separator: str | None = Field(default=None, min_length=1)  # between the tags in a file's cell
    join: Literal["first", "last", "min", "max", "sum"] | None = None  # where a file has several rows for an item


class CatalogueSettings(Section):
    """`[catalogue]`: where the items come from, and how their messages are read."""

    topic: Annotated[tuple[Topic, ...], BeforeValidator(_names)] = Field(default=(), max_length=10)
    item: Texts = Field(default=("item",), min_length=1)
    preset: Literal["debezium"] | None = None
    fields: dict[str, FieldSettings] = {}
    parent: str | None = Field(default=None, min_length=1)  # the field that names a variant's product
    complete: bool = False

    @property
    def kept_fields(self) -> dict[str, FieldSettings]:
        """The only fields that are read, which always include `parent`. It is empty if every field is read."""
        names = [*self.fields, self.parent] if self.fields and self.parent else self.fields
        return {name: self.field(name) for name in names}

    def field(self, name: str) -> FieldSettings:
        """The settings of any field. `parent` holds an id, which is text even where it looks like a number."""
        field = self.fields.get(name, FieldSettings())
        return field.model_copy(update={"type": "tags", "learn": False}) if name == self.parent else field


class HistorySettings(Section):
    """`[history]`: how much of each user's past is kept."""

    capacity: int = Field(default=1000, ge=1, le=1_000_000)


class LimitSettings(Section):
    """`[limits]`: how many users and items the model holds before it evicts."""

    max_users: int = Field(default=5_000_000, ge=1, le=2**30)
    max_items: int = Field(default=1_000_000, ge=1, le=2**28)


class CheckpointSettings(Section):
    """`[checkpoint]`: how often the model is saved."""

    interval_seconds: float = Field(default=10, gt=0)


class EventSettings(Section):
    """`[events]`: how messages become events, and what each type weighs."""

    preset: Literal["segment", "ga4", "debezium"] | None = None
    user: Texts = Field(default_factory=_of_preset("user"), min_length=1)
    item: Texts = Field(default_factory=_of_preset("item"), min_length=1)
    type: Texts = Field(default_factory=_of_preset("type"))
    timestamp: Texts = Field(default_factory=_of_preset("timestamp"))
    weights: Annotated[dict[str, float], BeforeValidator(_dotted)] = Field(default_factory=_of_preset("weights"))
    merge_identities: bool = False
    ignore_users: Texts = ()
    ignore_items: Texts = ()
    ignore_periods: Annotated[tuple[Period, ...], BeforeValidator(listed)] = ()
    keep_ids: Texts = ()
    id: Texts = Field(default_factory=_of_preset("id"))
    value: Texts = Field(default_factory=_of_preset("value"))
    sales: Texts = Field(default_factory=_of_preset("sales"))
    refunds: Texts = Field(default_factory=_of_preset("refunds"))
    impressions: Texts = ()
    list: Texts = Field(default_factory=_of_preset("list"))

    @property
    def placeholders(self) -> Placeholders:
        return Placeholders(self.keep_ids)

    @model_validator(mode="after")
    def _sells_no_refund(self) -> Self:
        for name in self.sales:
            if name in self.refunds:
                raise ValueError(f"{name!r} is in both sales and refunds. Give both settings, with it in one")
        return self

    @model_validator(mode="after")
    def _weighs_no_impression(self) -> Self:
        weights = self.weights if "weights" in self.model_fields_set else {}
        both = next((name for name in self.impressions if weights.get(name)), None)
        if both:
            raise ValueError(f"{both!r} is in both impressions and weights, but an impression is no click. Choose one")
        return self


class ExperimentSettings(Section):
    """`[experiment]`: what the next experiment measures."""

    goal: str | None = Field(default=None, min_length=1, max_length=200)


class FileSettings(Section):
    """`[files]`: how files are read, where that cannot be told from them."""

    separator: str | None = Field(default=None, min_length=1)
    quote: Literal['"', "'", "none"] = '"'
    time_format: str | None = None
    encoding: str = Field(default="utf-8", min_length=1)


class KafkaSettings(Section):
    """`[kafka]`: the brokers, the topics and the clients' options."""

    model_config = ConfigDict(serialize_by_alias=True)

    brokers: Texts = Field(default=("localhost:9092",), min_length=1)
    topics: Annotated[tuple[Topic, ...], BeforeValidator(_names)] = Field(
        default=("events",), alias="topic", min_length=1
    )
    group: str | None = None
    aws_region: str | None = Field(default=None, pattern=r"^[a-z]+(-[a-z]+)+-\d+$")
    options: Annotated[dict[str, Option], BeforeValidator(_dotted)] = {}

    @property
    def topic(self) -> str:
        """The first topic: `send` writes to it, and the control topic is named after it."""
        return self.topics[0]

    @property
    def control_topic(self) -> str:
        return f"{self.topic}.control"


class RegistrySettings(Section):
    """`[registry]`: the schema registry, if messages name schemas."""

    url: Url = SecretStr("")
    options: Annotated[dict[str, Option], BeforeValidator(_dotted)] = {}


class RedisSettings(Section):
    """`[redis]`: the server, and the prefix of every key."""

    url: Url = SecretStr("redis://localhost:6379")
    prefix: Name = "bpr"
    declared_keys: bool = False


class MetricsSettings(Section):
    """`[metrics]`: where the metrics and the health checks are served."""

    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65535)
    trials_per_second: float = Field(default=100, ge=0)


class ServeSettings(Section):
    """`[serve]`: where queries are answered, and the token that they need."""

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8000, ge=0, le=65535)
    token: Annotated[Option, AfterValidator(_as_bearer_token)] = SecretStr("")


class ConsoleSettings(Section):
    """`[console]`: where the console listens, who may open it, and whether it may change anything."""

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8080, ge=0, le=65535)
    token: Annotated[Option, AfterValidator(_as_bearer_token)] = SecretStr("")
    allowed_hosts: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    read_only: bool = False


class LogSettings(Section):
    """`[logs]`: the level and the format of a service's log."""

    format: Literal["text", "json"] = "text"
    level: Literal["info", "warning", "error"] = "info"


class ScaleSettings(Section):
    """`[scale]`: how many shards the model has."""

    shards: int = Field(default=1, ge=1, le=1024)


class Settings(Section):
    """All the settings, checked. The reference describes each key."""

    model: ModelSettings = ModelSettings()
    reservoir: ReservoirSettings = ReservoirSettings()
    lists: ListSettings = ListSettings()
    campaigns: dict[ListName, CampaignSettings] = Field(default={}, max_length=MOST_CAMPAIGNS)
    catalogue: CatalogueSettings = CatalogueSettings()
    history: HistorySettings = HistorySettings()
    limits: LimitSettings = LimitSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    events: EventSettings = EventSettings()
    experiment: ExperimentSettings = ExperimentSettings()
    files: FileSettings = FileSettings()
    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings = RegistrySettings()
    redis: RedisSettings = RedisSettings()
    metrics: MetricsSettings = MetricsSettings()
    serve: ServeSettings = ServeSettings()
    console: ConsoleSettings = ConsoleSettings()
    scale: ScaleSettings = ScaleSettings()
    logs: LogSettings = LogSettings()

    @model_validator(mode="after")
    def _gives_lists_their_campaigns(self) -> Self:
        campaigns = tuple(self.campaigns[name].campaign(name) for name in sorted(self.campaigns))
        vars(self)["lists"] = self.lists.with_campaigns(campaigns)
        return self

    @property
    def consumer_group(self) -> str:
        return self.kafka.group or f"{self.redis.prefix}.{self.model.name}"

    @property
    def catalogue_topics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.catalogue.topic)) or (f"{self.kafka.topic}.catalogue",)

    @classmethod
    def parse(cls, nested: Mapping[str, Any]) -> Self:
        """Check settings that are nested as in the TOML file."""
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            raise SettingsError(_describe(error)) from None

    def value(self, key: str) -> Any:
        section, name = key.split(".")
        return getattr(getattr(self, section), name)

    def is_explicit(self, key: str) -> bool:
        section, name = key.split(".")
        return name in getattr(self, section).model_fields_set

    def replace(self, values: Mapping[str, Any]) -> Self:
        """A copy with the given `section.key` values."""
        nested = self.model_dump(exclude_unset=True)
        for key, value in values.items():
            section, name = key.split(".")
            nested.setdefault(section, {})[name] = value
        return self.parse(nested)


def declared_type(path: Sequence[str], into_arrays: bool = True) -> Any:
    """The annotation of the setting at this path, through sections, tables and arrays of tables. None if unknown."""
    kind: Any = Settings
    for name in path:
        if get_origin(kind) is dict:
            kind = get_args(kind)[1]
        elif get_origin(kind) is tuple:
            kind = get_args(kind)[0] if into_arrays else None
        else:
            fields = getattr(kind, "model_fields", {})
            kind = {field.alias or each: field.annotation for each, field in fields.items()}.get(name)
    return kind


def _describe(error: ValidationError) -> str:
    """Name the first bad setting. Its value is shown only where it cannot be a secret."""
    problem = error.errors()[0]
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        known = declared_type(path[:-1])
        if len(path) == 1 and isinstance(problem["input"], Mapping):
            path += list(problem["input"])[:1]
        names = [field.alias or name for name, field in known.model_fields.items()]
        return f"Unknown setting {'.'.join(map(str, path))}. Choose from: {', '.join(names)}."
    depth = next((depth for depth in range(len(path), 0, -1) if declared_type(path[:depth], into_arrays=False)), 0)
    key = ".".join(path[:depth]) or "settings"
    secret = len(path) < 2 or key.startswith(
        ("redis.url", "kafka.options", "registry.", "serve.token", "console.token")
    )
    shown = "" if secret else f" ({problem['input']!r:.200})"
    return f"Bad value for {key}{shown}: {problem['msg'].removeprefix('Value error, ').removesuffix('.')}."
