"""The `explain` command shows why each item is in a user's list, or in a product's."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from bpr_stream.commands.explain.explanation import Explanation, explain_user
from bpr_stream.commands.explain.listing import ListedItem
from bpr_stream.commands.explain.personal_data import personal_data
from bpr_stream.commands.explain.product import ProductExplanation, explain_product
from bpr_stream.commands.options import with_given
from bpr_stream.commands.recommend import list_options
from bpr_stream.commands.tables import ago, print_table
from bpr_stream.events.values import to_id
from bpr_stream.explain.kept_out import ItemStatus
from bpr_stream.explain.obstacles import Obstacle
from bpr_stream.explain.of_item import Link
from bpr_stream.store.config.given import Given
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.counts import counted
from bpr_stream.text.titles import shortened

_SHOWN_ITEMS = 12
_SHOWN_CAUSES = 2
_LEAST_SHARE = 0.005
_UNSCORED = {
    "excluded": "is excluded now: the list is behind, or was made under another lists.repeats or `had`",
    "filtered": "breaks a rule now",
    "hidden": "is hidden now: the list is behind",
    "unknown": "is not in the model now",
}

_Titled = Explanation | ProductExplanation


@click.command()
@click.argument("user", required=False)
@click.option(
    "--product", metavar="ID", help="In place of USER: explain this item's similar and bought-together lists."
)
@list_options
@click.option("--item", "items", metavar="ID", multiple=True, help="Say why this item is in the list or not.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with all that is kept of the user.")
@with_given("redis", "prefix")
def explain(given: Given, user: str | None, product: str | None, **options: Any) -> None:
    """Print USER's history and exclusions, and why each item is in their list or not."""
    asked = [to_id(item, "item") for item in options.pop("items")]
    if user is not None and product is None:
        _explain_user(given, to_id(user, "user"), asked, **options)
    elif product is not None and user is None:
        if options.pop("market"):
            raise click.UsageError("An item's lists are the same in every market. Leave --market out.")
        _explain_product(given, to_id(product, "item"), asked, **options)
    else:
        raise click.UsageError("Give either USER or --product ID.")


def _explain_user(given: Given, user: str, asked: list[str], name: str, market: str | None, as_json: bool) -> None:
    model = StoredModel.open(given)
    explanation = explain_user(model, user, name, market, asked, follows_list=not given.names_a_model)
    if as_json:
        click.echo(json.dumps(asdict(explanation) | {"stored": asdict(personal_data(model, user))}))
        return
    print_table(_summary(explanation))
    if explanation.list and explanation.list.items:
        click.echo()
        is_mf = any(each.basis == "mf" for each in explanation.list.items)
        heading = ["#", "ITEM", "WHY", "SCORE", "NOW", "MOST LIKE" if is_mf else "BECAUSE OF", "SHARES"]
        rows = ([str(rank), *_cells(explanation, each)] for rank, each in enumerate(explanation.list.items, 1))
        print_table([heading, *rows])
    _print_statuses(explanation, explanation.kept_out, explanation.asked)


def _explain_product(given: Given, item: str, asked: list[str], name: str, as_json: bool) -> None:
    explanation = explain_product(StoredModel.open(given), item, name, asked)
    if as_json:
        click.echo(json.dumps(asdict(explanation)))
        return
    hidden = ", hidden from other lists" if explanation.hidden else ""
    rows = [("product", f"{_named(explanation, explanation.product)}: {counted(explanation.events, 'event')}{hidden}")]
    rows += [("variant", item)] if item != explanation.product else []
    print_table([*rows, ("model", explanation.model), *(("note", note) for note in explanation.notes)])
    for kind, shown in explanation.lists.items():
        origin = f"made now, as Redis has no {shown.key}"
        if shown.updated_at is not None:
            origin = f"written {ago(time.time() - shown.updated_at)} to {shown.key}"
        click.echo()
        print_table([(kind, origin)])
        cells = ([str(rank), *_link_cells(explanation, link)] for rank, link in enumerate(shown.items, 1))
        print_table([["#", "ITEM", "PLACE NOW", "WHY"], *cells])
        _print_statuses(explanation, shown.kept_out, shown.asked)


def _link_cells(explanation: ProductExplanation, link: Link) -> list[str]:
    why = f"it is left out now: {_joined(link.obstacles)}" if link.obstacles else link.phrase
    return [_named(explanation, link.item), str(link.place_now or ""), why]


def _print_statuses(explanation: _Titled, kept_out: list[ItemStatus], asked: list[ItemStatus]) -> None:
    for title, statuses in ("KEPT OUT", kept_out), ("ASKED", asked):
        if statuses:
            click.echo()
            print_table([[title, "WITH NO RULES", "WHY"], *(_status(explanation, each) for each in statuses)])


def _summary(explanation: Explanation) -> list[tuple[str, str]]:
    user = "unknown to the model"
    if explanation.known:
        user = counted(explanation.events, "event")
        user += (
            f", the last consumed {ago(time.time() - explanation.last_event_at)}" if explanation.last_event_at else ""
        )
    history = [
        _named(explanation, each.item or "(evicted)") + (" (disliked)" if each.disliked else "")
        for each in explanation.history
    ]
    shard = "" if explanation.shard is None else f", shard {explanation.shard}"
    rows = [("user", f"{explanation.user}: {user}"), ("model", f"{explanation.model}: {explanation.kind}{shard}")]
    rows += [("account", f"{explanation.account}, into which this id was merged")] if explanation.account else []
    rows += [("aliases", _some(explanation.aliases))] if explanation.aliases else []
    rows += [("market", explanation.market)] if explanation.market else []
    rows.append(("history", _some(history) + (" (newest first)" if len(history) > 1 else "")))
    for cause in dict.fromkeys(explanation.excluded.values()):
        items = [_named(explanation, item) for item, why in explanation.excluded.items() if why == cause]
        rows.append(("excluded", f"{cause}: {_some(items)}"))
    hidden = [_named(explanation, item) for item in explanation.hidden]
    rows += [("excluded", f"hidden for everyone: {_some(hidden)}")] if hidden else []
    resting = [_named(explanation, each.item) for each in explanation.impressions if each.rests_until]
    rows += [("excluded", f"resting: {_some(resting)}")] if resting else []
    rows += [] if explanation.excluded or hidden or resting else [("excluded", "nothing")]
    shown_counts = [f"{_named(explanation, each.item)} {each.count}x" for each in explanation.impressions]
    rows += [("shown", _some(list(dict.fromkeys(shown_counts))))] if shown_counts else []
    rows += [("experiment", f"{each.experiment}: arm {each.arm}") for each in explanation.experiments]
    shown = explanation.list
    rows.append(("list", f"{shown.source}, written {ago(shown.age_seconds)} to {shown.key}" if shown else "none"))
    return rows + [("note", note) for note in explanation.notes]


def _some(items: list[str]) -> str:
    more = len(items) - _SHOWN_ITEMS
    return (", ".join(items[:_SHOWN_ITEMS]) or "nothing") + (f" and {more:,} more" if more > 0 else "")


def _named(explanation: _Titled, item: str) -> str:
    return f"{shortened(explanation.titles[item])} [{item}]" if item in explanation.titles else item


def _cells(explanation: Explanation, listed: ListedItem) -> list[str]:
    name = _named(explanation, listed.item)
    if listed.score_now is None:
        causes = f": {_joined(listed.obstacles)}" if listed.basis == "filtered" else ""
        return [name, "", f"{listed.score:.2f}", "", "", _UNSCORED[listed.basis] + causes]
    largest = sorted(listed.shares.items(), key=lambda pair: -abs(pair[1]))
    shares = "  ".join(f"{name} {share:+.2f}" for name, share in largest if abs(share) >= _LEAST_SHARE)
    strongest = [pair for pair in listed.because.items() if pair[1] >= _LEAST_SHARE][:_SHOWN_CAUSES]
    because = "  ".join(
        f"{shortened(explanation.titles.get(item, '')) or item} {pull:+.2f}" for item, pull in strongest
    )
    return [name, listed.phrase or "", f"{listed.score:.2f}", f"{listed.score_now:.2f}", because, shares]


def _status(explanation: _Titled, status: ItemStatus) -> list[str]:
    why = _joined(status.obstacles)
    place = status.place_without_rules
    if status.place:
        why = f"it is in the list, at place {status.place}" + (f", although {why}" if why else "")
    return [_named(explanation, status.item), f"place {place}" if place else "not listed", why]


def _joined(obstacles: Iterable[Obstacle]) -> str:
    return "; ".join(each.text for each in obstacles)
