"""The `report` command says what each row of the site has earned, and which items are recommended."""

import json
from pathlib import Path

import click

from bpr_stream.attribution.figures import MOST_DAYS
from bpr_stream.attribution.page import render
from bpr_stream.attribution.reach import Reach
from bpr_stream.attribution.report import CAUTION, DEFAULT_DAYS, MEANING, RowReport
from bpr_stream.commands.options import with_model
from bpr_stream.commands.tables import print_table
from bpr_stream.store.atomic import replacing
from bpr_stream.store.reach import read_reach
from bpr_stream.store.row_figures import read_row_report
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.safe import printable
from bpr_stream.text.titles import shortened


@click.command()
@click.option(
    "--days",
    type=click.IntRange(1, MOST_DAYS),
    default=DEFAULT_DAYS,
    show_default=True,
    metavar="N",
    help="How many days to cover, with today.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--report", "page", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.html", help="Also write a page."
)
@with_model
def report(model: StoredModel, days: int, as_json: bool, page: Path | None) -> None:
    """Say what each row of the site has earned, and which items are recommended."""
    rows = read_row_report(model, days)
    reach = read_reach(model)
    if as_json:
        click.echo(json.dumps(rows.as_json() | reach.as_json()))
    else:
        _print_rows(rows)
        _print_reach(reach)
    if page:
        with replacing(page) as draft:
            draft.write_text(render(rows, reach), "utf-8")


def _print_rows(found: RowReport) -> None:
    click.echo(f"{found.period}. {found.summary}")
    if found.rows:
        click.echo()
        headings = ["ROW", "VIEWS", "CLICKS", "CLICKS/VIEW", "ORDERS", "REVENUE"]
        print_table([headings, *([name, *each.cells()] for name, each in found.rows.items())])
        click.echo(f"\n{MEANING}\n{CAUTION}")
    for warning in found.warnings:
        click.echo(printable(f"Warning: {warning}"))


def _print_reach(reach: Reach) -> None:
    click.echo()
    if reach.top:
        rows = [
            [each.item, f"{each.user_lists:,}", f"{each.other_lists:,}", shortened(each.title or "")]
            for each in reach.top
        ]
        title = "TITLE" if any(each.title for each in reach.top) else ""
        print_table([["MOST RECOMMENDED", "USERS' LISTS", "OTHER LISTS", title], *rows])
        click.echo(f"\n{reach.top_text}")
    click.echo(reach.never_text)
