"""Says which items the published lists hold, and how many are in none."""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_TOP_ITEMS = 10


@dataclass(slots=True)
class ListCounts:
    """How many published lists hold each item. Users' own lists are counted apart from all others."""

    user_lists: int = 0
    other_lists: int = 0  # trending, similar and bought together
    in_user_lists: Counter[str] = field(default_factory=Counter)
    in_other_lists: Counter[str] = field(default_factory=Counter)
    is_sample: bool = False  # whether Redis has more lists than were read

    @property
    def lists(self) -> int:
        return self.user_lists + self.other_lists

    def add(self, items: Collection[str], is_of_user: bool) -> None:
        if is_of_user:
            self.user_lists += 1
            self.in_user_lists.update(items)
        else:
            self.other_lists += 1
            self.in_other_lists.update(items)

    def most_recommended(self, count: int = _TOP_ITEMS) -> list[str]:
        """The items that most users' lists hold. The other lists settle a tie."""
        items = self.in_user_lists.keys() | self.in_other_lists.keys()
        return heapq.nsmallest(count, items, lambda item: (-self.in_user_lists[item], -self.in_other_lists[item], item))


class TopItem(NamedTuple):
    """One of the most recommended items, and how many of the lists that were read hold it."""

    item: str
    title: str | None
    user_lists: int
    other_lists: int


@dataclass(frozen=True, slots=True)
class Reach:
    """What the published lists recommend at one moment."""

    counts: ListCounts
    top: list[TopItem]
    items: int  # the catalogue's products or, with no catalogue, the items that have had an event
    never_recommended: int  # those of them that no list holds
    has_catalogue: bool

    @staticmethod
    def of(counts: ListCounts, items: set[str], titles: Mapping[str, str | None], has_catalogue: bool) -> "Reach":
        top = [
            TopItem(item, titles.get(item), counts.in_user_lists[item], counts.in_other_lists[item])
            for item in counts.most_recommended()
        ]
        unlisted = items.difference(counts.in_user_lists, counts.in_other_lists)
        return Reach(counts, top, len(items), len(unlisted), has_catalogue)

    @property
    def never_share(self) -> float | None:
        """None until lists are published."""
        return self.never_recommended / self.items if self.items and self.counts.lists else None

    @property
    def top_text(self) -> str:
        counts = self.counts
        source = "A sample of the published lists was read" if counts.is_sample else "Every published list was read"
        return (
            f"These are the items that the most users' lists hold now. {source}: {counts.user_lists:,} of users, and "
            f"{counts.other_lists:,} others (trending, similar items and bought together)."
        )

    @property
    def never_text(self) -> str:
        if self.never_share is None:
            return "No list is published yet, so nothing is recommended."
        items = "products in the catalogue" if self.has_catalogue else "items that have had an event"
        text = (
            f"{self.never_share:.1%} of items are never recommended: {self.never_recommended:,} of the {self.items:,} "
            f"{items} are in none of those lists. That includes any that are hidden or that a rule leaves out."
        )
        return f"{text} Lists outside the sample may hold some of them." if self.counts.is_sample else text

    def as_json(self) -> dict[str, object]:
        counts = self.counts
        return {
            "most_recommended": [each._asdict() for each in self.top],
            "never_recommended": {"share": self.never_share, "items": self.never_recommended, "of": self.items},
            "lists_read": {"user": counts.user_lists, "other": counts.other_lists, "is_sample": counts.is_sample},
        }
