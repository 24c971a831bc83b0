"""The settings under `[campaigns]`. A campaign is a named, dated rule with one action."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from bpr_stream.config.rules import Campaign, parse_where
from bpr_stream.config.section import ListName, Section, Where, iso_time, listed
from bpr_stream.text.times import to_time_us

MOST_CAMPAIGNS = 200
MOST_BOOST = 1e6

Target = Literal["user", "trending", "similar", "together"]
Time = Annotated[str, BeforeValidator(iso_time)]


class CampaignSettings(Section):
    """One table under `[campaigns]`."""

    model_config = ConfigDict(serialize_by_alias=True)

    where: Where
    boost: float | None = Field(default=None, ge=1 / MOST_BOOST, le=MOST_BOOST)
    pin: int | None = Field(default=None, ge=1, le=10_000)
    only: bool = False
    exclude: bool = False
    start: Time | None = Field(default=None, alias="from")
    until: Time | None = None
    lists: Annotated[tuple[ListName, ...], BeforeValidator(listed)] = Field(default=(), min_length=1)
    targets: Annotated[tuple[Target, ...], BeforeValidator(listed)] = Field(
        default=("user", "trending"), alias="for", min_length=1
    )
    when: Where = {}

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        if len(self._actions()) != 1:
            found = " and ".join(self._actions()) or "none"
            raise ValueError(f"a campaign has one of boost, pin, only and exclude, but this one has {found}")
        return self

    @model_validator(mode="after")
    def _names_its_items(self) -> Self:
        if not parse_where(self.where):
            raise ValueError('`where` has no condition. Name the campaign\'s items, as in {brand = "Regency"}')
        return self

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if _seconds(self.until, math.inf) <= _seconds(self.start, -math.inf):
            raise ValueError(f"a campaign must end after it starts, but this one is from {self.start} to {self.until}")
        return self

    @model_validator(mode="after")
    def _has_a_viewed_item(self) -> Self:
        if self.when and not set(self.targets) <= {"similar", "together"}:
            raise ValueError('`when` is about the viewed item, so set `for` to "similar", "together" or both')
        return self

    def campaign(self, name: str) -> Campaign:
        return Campaign(
            name=name,
            action=self._actions()[0],
            amount=self.boost or self.pin or 0,
            where=parse_where(self.where),
            when=parse_where(self.when),
            targets=self.targets,
            lists=self.lists,
            start=_seconds(self.start, -math.inf),
            end=_seconds(self.until, math.inf),
        )

    def _actions(self) -> list[str]:
        return [name for name in ("boost", "pin", "only", "exclude") if getattr(self, name)]


def _seconds(time: str | None, default: float) -> float:
    return default if time is None else to_time_us(time) / 1e6
