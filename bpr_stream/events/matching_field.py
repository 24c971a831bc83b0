"""Finds the field that holds the ids which events name, where the catalogue's own ids are of another kind."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from bpr_stream.events.fields import to_text

_MATCHING_SHARE = 0.25  # of the events that are not covered


def matching_field(missing: Counter[str], items: Iterable[Mapping[str, Any]]) -> tuple[str, int] | None:
    """`missing` counts the events on each id that the catalogue lacks. `items` are its items' fields.

    Returns the field whose values cover the most of those events, and how many. None if no field covers many.
    """
    matches = defaultdict[str, set[str]](set)
    for fields in items:
        for name, value in fields.items():
            if isinstance(value, str | int) and to_text(value) in missing:
                matches[name].add(to_text(value))
    counts = Counter({name: sum(missing[item] for item in ids) for name, ids in matches.items()})
    return next((pair for pair in counts.most_common(1) if pair[1] >= _MATCHING_SHARE * missing.total()), None)
