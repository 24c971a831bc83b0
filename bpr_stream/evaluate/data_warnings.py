"""Describes a log, and warns of what in it may give surprising results, with the cause and the way out."""

import json
import re
import shlex
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bpr_stream.config.rules import MAIN
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.trials import pair_keys
from bpr_stream.settings import Settings

_REPEAT_SHARE = 0.1
_GREAT_SHARE = 0.05  # of the events, if that is also `_GREAT_MULTIPLE` times an even share
_GREAT_MULTIPLE = 10
_NEGATIVE_TYPE = re.compile(r"cancel|refund|remove|return(?!ing)|delete|dislike|unlike|unfollow|unsub|skip", re.I)
_FLOAT_ID = re.compile(r"-?\d+\.0+|\d\.\d+[eE]\+\d+")
_SUSPECT_IDS = frozenset({"unknown", "anonymous"})  # unlike a placeholder, each may be a real id
_SHOWN_TYPES = 8


def describe(log: Log) -> list[str]:
    lines = [f"{len(log):,} events of {len(log.user_ids):,} users on {len(log.item_ids):,} items"]
    if log.has_times:
        lines[0] += f", from {moment_text(log.times_us[0])} to {moment_text(log.times_us[-1])} UTC"
    by_user = np.bincount(log.users)
    lines.append(
        f"The median user has {np.median(by_user):,.0f} events, and {np.mean(by_user == 1):.0%} of the users have "
        f"one. {_repeat_share(log):.0%} of the events repeat an earlier pair"
    )
    if any(log.positive_types):
        types = ", ".join(f"{name!r} {count:,}" for name, count in log.positive_types.most_common(_SHOWN_TYPES))
        lines.append(
            f"Types learned as positive: {types}" + (", and more" if len(log.positive_types) > _SHOWN_TYPES else "")
        )
    if log.ignored:
        lines.append(f"The settings leave out {log.ignored:,} more events")
    return [f"{line}." for line in lines]


def moment_text(time_us: int) -> str:
    return str(np.datetime64(int(time_us), "us").astype("datetime64[m]")).replace("T", " ")


def warnings(log: Log, settings: Settings, list_name: str = MAIN) -> Iterator[str]:
    lists = settings.lists
    has_had_rule = lists.had or (list_name != MAIN and lists.named[list_name].had)
    if not (lists.repeats or has_had_rule) and (share := _repeat_share(log)) > _REPEAT_SHARE:
        yield (
            f"{share:.0%} of the events repeat an item that the user has had, but lists.repeats is off: such items "
            "are never recommended, and those events are not scored. To allow them, --set lists.repeats=true."
        )
    yield from _negative_types(log, settings)
    yield from _placeholders(log)
    for role, ids, rows in ("user", log.user_ids, log.users), ("item", log.item_ids, log.items):
        yield from _odd_ids(role, ids, np.bincount(rows) / len(rows), settings)
    if log.has_times and len(log) > 1 and log.times_us[0] == log.times_us[-1]:
        yield (
            "Every event has the same time, so each user's events are one basket, scored before any is learned. "
            "To go by the rows' order, --set 'events.timestamp=[]'."
        )


def _repeat_share(log: Log) -> float:
    return 1 - len(np.unique(pair_keys(log))) / len(log)


def _negative_types(log: Log, settings: Settings) -> Iterator[str]:
    names = [name for name in log.positive_types if name]
    negative = [name for name in names if _NEGATIVE_TYPE.search(name)]
    if negative:
        weights = settings.events.weights or dict.fromkeys(names, 1.0)
        table = ", ".join(f"{_quoted(name)} = {weight * (name not in negative):g}" for name, weight in weights.items())
        count = sum(log.positive_types[name] for name in negative)
        assignment = f"events.weights={{{table}}}"
        yield (
            f"The event types {', '.join(map(repr, negative))} look negative, but {count:,} such events are learned "
            f"as positive. To ignore them, --set {shlex.quote(assignment)}; a weight of -1 makes a dislike."
        )


def _placeholders(log: Log) -> Iterator[str]:
    for role, counts in log.placeholders.items():
        if counts:
            [(commonest, _)] = counts.most_common(1)
            yield (
                f"{counts.total():,} events are ignored, as their {role} is a placeholder such as {commonest!r}. To "
                f"""take another column there, --set 'events.{role}=["COLUMN", "OTHER"]'. If it is a real id, name """
                "it in events.keep_ids."
            )


def _odd_ids(role: str, ids: list[str], shares: NDArray[np.float64], settings: Settings) -> Iterator[str]:
    great = np.flatnonzero(shares > max(_GREAT_SHARE, _GREAT_MULTIPLE / len(ids))).tolist()
    suspects = (row for row, text in enumerate(ids) if text.lower() in _SUSPECT_IDS)
    rows = sorted({*great, *suspects}, key=lambda row: (-shares[row], row))
    if rows:
        key = f"events.ignore_{role}s"
        ignored = [*settings.value(key), *(ids[row] for row in rows)]  # the new value replaces the old
        assignment = shlex.quote(f"{key}=[{', '.join(map(_quoted, ignored))}]")
        first, *others = rows
        also = "".join(f", {ids[row]!r} {shares[row]:.1%}" for row in others)
        yield (
            f"The {role} {ids[first]!r} has {shares[first]:.1%} of the events{also}. To leave out "
            f"{'bots' if role == 'user' else 'fees'} and placeholders, name them as in --set {assignment}."
        )
    floats = list(filter(_FLOAT_ID.fullmatch, ids))
    if floats:
        yield (
            f"{len(floats):,} {role} ids look like {floats[0]!r}, as when an export turns ids into floats. Ids are "
            "text, so they will not match the whole numbers that your live events carry. Export that column as text."
        )
    padded = [text for text in ids if text != text.strip() or not text.isprintable()]
    if padded:
        yield (
            f"{len(padded):,} {role} ids have outer spaces or invisible characters, as in {padded[0]!r}. Ids are kept "
            "exactly, so they will not match the same ids without those. Trim that column in the export."
        )


def _quoted(text: str) -> str:
    """As a TOML string."""
    return json.dumps(text, ensure_ascii=False)
