"""Joins the two records that hold a model's settings: its own, and that of the campaigns, which all models share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from heapq import merge
from itertools import groupby
from typing import NamedTuple

from bpr_stream.errors import SettingsError
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.record import KEPT_CHANGES, Change, Record, difference
from bpr_stream.store.config.values import CAMPAIGNS, Values, combined, is_under, without


class Undone(NamedTuple):
    """The version that is taken back in each record."""

    model: int | None = None
    campaigns: int | None = None


@dataclass(frozen=True, slots=True)
class Records:
    """It is true if the model has a record. Its version counts the changes of both."""

    model: Record | None = None
    campaigns: Record | None = None

    def __bool__(self) -> bool:
        return self.model is not None

    def __iter__(self) -> Iterator[Record | None]:
        return iter((self.model, self.campaigns))

    @property
    def values(self) -> Values:
        return {key: value for record in self if record for key, value in record.values.items()}

    @property
    def version(self) -> int:
        return sum(record.version for record in self if record)

    @property
    def history(self) -> list[Change]:
        """The latest changes, oldest first. One that was made to both records at once is given once."""
        steps = self._steps()
        version = self.version - sum(map(len, steps))
        versions: dict[tuple[int, int | None], int] = {}  # by record, and by its own version
        history = []
        for step in steps:
            version += len(step)
            versions |= {(number, change.version): version for number, change in step.items()}
            number, change = next(iter(step.items()))
            before = {key: value for each in step.values() for key, value in each.before.items()}
            after = {key: value for each in step.values() for key, value in each.after.items()}
            undoes = versions.get((number, change.undoes))
            history.append(Change(version, change.time, change.source, before, after, undoes))
        return history[-KEPT_CHANGES:]

    def change_to(self, values: Values) -> Change:
        return Change(self.version + 1, 0.0, "", *difference(self.values, values))

    def changed(self, values: Values, source: str, now: float, undone: Undone | None = None) -> "Records":
        """The next version, or this one if it has these values already."""
        undone = undone or Undone()
        own = {key: value for key, value in values.items() if not _is_campaign(key)}
        shared = {key: value for key, value in values.items() if _is_campaign(key)}
        campaigns = self.campaigns or (Record.new(now) if shared else None)
        return Records(
            (self.model or Record.new(now)).changed(own, source, now, undone.model),
            campaigns and campaigns.changed(shared, source, now, undone.campaigns),
        )

    def values_after_start(self, role: str, given: Given) -> Values:
        layers = [
            record.values_after_start(role, share) if record else share.values
            for record, share in zip(self, _shares(given), strict=True)
        ]
        return combined(*layers)

    def with_start(self, role: str, given: Given, now: float) -> "Records":
        """So a new model's trainer, which is given an old file, does not undo a later change to a campaign."""
        pairs = zip(self, _shares(given), strict=True)
        return Records(*(record and record.with_start(role, share, now) for record, share in pairs))

    def before_last_change(self, only_campaigns: bool = False) -> tuple[Values, Undone]:
        """The values without the latest change that can be undone. So each `config undo` goes one step further back."""
        undone = {(number, change.undoes) for step in self._steps() for number, change in step.items()}
        for step in reversed(self._steps()):
            standing = {
                number: change
                for number, change in step.items()
                if (number or not only_campaigns)
                and not change.undoes
                and (number, change.version) not in undone
                and (number, change.version) != (0, 1)
            }
            if standing:
                values = self.values
                for change in standing.values():
                    values = combined(without(values, change.after), change.before)
                return values, Undone(*(standing[number].version if number in standing else None for number in (0, 1)))
        raise SettingsError("There is no change to undo. `bpr-stream config show --history` lists those that are kept.")

    def joined(self, other: "Records", now: float) -> "Records":
        """See `Record.joined`."""
        pairs = zip(self, other, strict=True)
        return Records(*(own.joined(found, now) if own and found else found or own for own, found in pairs))

    def _steps(self) -> list[dict[int, Change]]:
        """The changes in the order of their times, each by its record's number. Each record keeps its own order."""
        histories = [[(number, change) for change in record.history] for number, record in enumerate(self) if record]
        ordered = merge(*histories, key=lambda pair: pair[1].time)
        steps: list[dict[int, Change]] = []
        for _, together in groupby(ordered, lambda pair: (pair[1].time, pair[1].source)):
            changes = list(together)
            is_one_step = len(dict(changes)) == len(changes)
            steps += [dict(changes)] if is_one_step else [dict([each]) for each in changes]
        return steps


def _is_campaign(key: str) -> bool:
    return is_under(key, [CAMPAIGNS])


def _shares(given: Given) -> tuple[Given, Given]:
    """Campaigns are merged by name, so one that has gone from a file stays."""
    shared = replace(given.only(_is_campaign), file_sections=frozenset())
    return given.only(lambda key: not _is_campaign(key)), shared
