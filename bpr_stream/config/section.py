"""The base of every table of settings, and the kinds of value that several tables share."""

from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from bpr_stream.config.rules import parse_where
from bpr_stream.text.times import to_iso, to_time_us


class Section(BaseModel):
    """A table of the settings. An unknown key in it is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) and not isinstance(value, bool) else value


def iso_time(value: Any) -> str:
    """The time as ISO 8601 in UTC, which stored settings keep exactly."""
    text = value.isoformat() if isinstance(value, date) else str(value)
    try:
        return to_iso(to_time_us(text.replace("_", "")))  # TOML may write 1_773_478_800
    except OverflowError:
        raise ValueError("a time lies within the years 1 to 9999") from None


def _checked_where(where: dict[str, Any]) -> dict[str, Any]:
    parse_where(where)
    return where


Where = Annotated[dict[str, Any], AfterValidator(_checked_where)]
ListName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=100)]
Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]
