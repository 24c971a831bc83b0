"""`explain`: why a user has the list that they have."""

from __future__ import annotations

import json
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bpr_stream.cli.options import with_settings
from bpr_stream.cli.text import ago, print_table

if TYPE_CHECKING:
    from bpr_stream.admin.explain_user import Explanation, ListedItem
    from bpr_stream.settings import Settings

_SHOWN_ITEMS, _SHOWN_CAUSES = 12, 2
_LEAST_SHARE = 0.005
_UNSCORED = {
    "excluded": "is excluded now: the list is behind, or the reader has another lists.repeats",
    "hidden": "is hidden now: the list is behind",
    "unknown": "is not in the model now",
}


@click.command()
@click.argument("user")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the whole history.")
@with_settings("redis", "prefix")
def explain(settings: Settings, user: str, as_json: bool) -> None:
    """Print USER's history and exclusions, and why each item is in their list."""
    from bpr_stream.events.values import to_id
    from bpr_stream.persist.connection import connect

    user, client = to_id(user, "user"), connect(settings)
    from bpr_stream.admin.explain_user import explain_user

    explanation = explain_user(settings, client, user)
    if as_json:
        click.echo(json.dumps(asdict(explanation)))
        return
    print_table(_summary(explanation))
    if explanation.list:
        click.echo()
        is_mf = any(each.basis == "mf" for each in explanation.list.items)
        heading = ["#", "ITEM", "SCORE", "NOW", "MOST LIKE" if is_mf else "BECAUSE OF", "SHARES"]
        print_table([heading, *([str(place), *_cells(each)] for place, each in enumerate(explanation.list.items, 1))])


def _summary(told: Explanation) -> list[tuple[str, str]]:
    user = "unknown to the model"
    if told.known:
        user = f"{told.events:,} event{'s' * (told.events != 1)}"
        user += f", the last consumed {ago(time.time() - told.last_event_at)}" if told.last_event_at else ""
    history = [(each.item or "(evicted)") + " (disliked)" * each.disliked for each in told.history]
    shard = "" if told.shard is None else f", shard {told.shard}"
    rows = [("user", f"{told.user}: {user}"), ("model", f"{told.model}: {told.kind}{shard}")]
    rows += [("account", f"{told.account}, into which this id was merged")] if told.account else []
    rows += [("aliases", _some(told.aliases))] if told.aliases else []
    rows.append(("history", _some(history) + " (newest first)" * (len(history) > 1)))
    for cause in dict.fromkeys(told.excluded.values()):
        rows.append(("excluded", f"{cause}: {_some([item for item, why in told.excluded.items() if why == cause])}"))
    rows += [("excluded", f"hidden for everyone: {_some(told.hidden)}")] if told.hidden else []
    rows += [] if told.excluded or told.hidden else [("excluded", "nothing")]
    rows.append(("list", f"{told.list.source}, written {ago(told.list.age_seconds)}" if told.list else "none"))
    return rows + [("note", note) for note in told.notes]


def _some(items: list[str]) -> str:
    more = len(items) - _SHOWN_ITEMS
    return (", ".join(items[:_SHOWN_ITEMS]) or "nothing") + f" and {more:,} more" * (more > 0)


def _cells(listed: ListedItem) -> list[str]:
    if listed.score_now is None:
        return [listed.item, f"{listed.score:.2f}", "", "", _UNSCORED[listed.basis]]
    largest = sorted(listed.shares.items(), key=lambda pair: -abs(pair[1]))
    shares = "  ".join(f"{name} {share:+.2f}" for name, share in largest if abs(share) >= _LEAST_SHARE)
    strongest = list(listed.because.items())[:_SHOWN_CAUSES]
    because = "  ".join(f"{item} {pull:+.2f}" for item, pull in strongest if pull >= _LEAST_SHARE)
    return [listed.item, f"{listed.score:.2f}", f"{listed.score_now:.2f}", because, shares]
