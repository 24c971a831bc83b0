"""The `explain` command shows why each item is in a user's list."""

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
        print_table([heading, *([str(rank), *_cells(each)] for rank, each in enumerate(explanation.list.items, 1))])


def _summary(explanation: Explanation) -> list[tuple[str, str]]:
    user = "unknown to the model"
    if explanation.known:
        user = f"{explanation.events:,} event{'s' * (explanation.events != 1)}"
        user += (
            f", the last consumed {ago(time.time() - explanation.last_event_at)}" if explanation.last_event_at else ""
        )
    history = [(each.item or "(evicted)") + " (disliked)" * each.disliked for each in explanation.history]
    shard = "" if explanation.shard is None else f", shard {explanation.shard}"
    rows = [("user", f"{explanation.user}: {user}"), ("model", f"{explanation.model}: {explanation.kind}{shard}")]
    rows += [("account", f"{explanation.account}, into which this id was merged")] if explanation.account else []
    rows += [("aliases", _some(explanation.aliases))] if explanation.aliases else []
    rows.append(("history", _some(history) + " (newest first)" * (len(history) > 1)))
    for cause in dict.fromkeys(explanation.excluded.values()):
        rows.append(
            ("excluded", f"{cause}: {_some([item for item, why in explanation.excluded.items() if why == cause])}")
        )
    rows += [("excluded", f"hidden for everyone: {_some(explanation.hidden)}")] if explanation.hidden else []
    rows += [] if explanation.excluded or explanation.hidden else [("excluded", "nothing")]
    rows.append(
        (
            "list",
            f"{explanation.list.source}, written {ago(explanation.list.age_seconds)}" if explanation.list else "none",
        )
    )
    return rows + [("note", note) for note in explanation.notes]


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
