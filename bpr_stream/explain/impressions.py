"""Reads what is kept of a user's impressions, for people."""

from dataclasses import dataclass
from datetime import UTC, datetime

from bpr_stream.explain.history import Person
from bpr_stream.explain.phrases import times
from bpr_stream.model.model import Model
from bpr_stream.records import Fatigue


@dataclass(frozen=True, slots=True)
class ShownItem:
    """An item that a user was shown and has not chosen since."""

    item: str
    count: int  # since they last chose it, or since its last rest
    last_counted_at: int  # in Unix seconds
    counted_up_to: int  # the `after` of the rule that this count is for
    rests_until: int | None  # in the list that is explained


def shown_items(person: Person, rule: Fatigue | None, now: float) -> list[ShownItem]:
    """Newest first. Where lists differ in `fatigue`, an item has a count for each."""
    model = person.model
    exposure = model.exposure
    ends = {}
    if rule:
        ends = {each: each[-1] + rule.rest_seconds for each in exposure.rests(person.impressions, rule, now).tolist()}
    afters = dict(enumerate(each.after for each in exposure.rules))
    found = []
    for counted in person.impressions.tolist():
        _, tally, item, count, time = counted
        found.append(ShownItem(model.item_ids.texts[item], count, time, afters.get(tally, count), ends.get(counted)))
    return sorted(found, key=lambda each: (-each.last_counted_at, each.item))


def rest_text(shown: ShownItem) -> str:
    until = datetime.fromtimestamp(shown.rests_until or 0, UTC)
    return f"fatigue: it was shown {times(shown.count)} with no click, and rests until {until:%Y-%m-%d %H:%M} UTC"


def explored_text(model: Model, row: int, slot: int) -> str:
    outcomes = model.exposure.outcomes.data
    events = int(model.items.data["count"][row])
    shown, taken = outcomes[row].item() if row < len(outcomes) else (0, 0)
    text = f"explored in slot {slot}: " + (f"chosen only {times(events)}" if events else "it has no events yet")
    return text + (f", shown to {shown:,} and taken by {taken:,}" if shown else "")
