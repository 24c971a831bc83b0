"""The `evaluate` command compares the model with baselines on the user's own files."""

import os
from pathlib import Path

import click
import msgspec

from bpr_stream.commands.files import FILE_OR_FOLDER, open_files, read_catalogue, reading_notes, with_catalogue
from bpr_stream.commands.options import with_settings
from bpr_stream.commands.terminal import progress_bar
from bpr_stream.errors import InputError
from bpr_stream.evaluate import data_warnings
from bpr_stream.evaluate.comparison import Summary, compare
from bpr_stream.evaluate.list_rules import check_against_items, check_list, check_times, choose_campaigns
from bpr_stream.evaluate.log import read_log
from bpr_stream.evaluate.report import render
from bpr_stream.files.coverage import Coverage
from bpr_stream.settings import Settings
from bpr_stream.store.atomic import replacing
from bpr_stream.text.safe import printable


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=FILE_OR_FOLDER)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the tables.")
@click.option("--report", metavar="OUT.html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page.")
@with_catalogue
@click.option("--list", "list_name", default="", metavar="NAME", help="Apply the rules of this named list.")
@with_settings()
def evaluate(
    settings: Settings,
    paths: tuple[Path, ...],
    as_json: bool,
    report: Path | None,
    catalogue: Path | None,
    list_name: str,
) -> None:
    """Replay files through the model and through baselines. Needs no Kafka or Redis."""
    if report:
        _check_report(report, (*paths, catalogue) if catalogue else paths)

    check_list(settings, list_name)
    items = read_catalogue(catalogue, settings) if catalogue else None
    check_against_items(settings, [list_name], items.types if items else None)
    with open_files(paths, settings) as files:
        check_times(settings, list_name, files.has_times)
        log = read_log(files.batches(), files.has_times, settings, files.ignored, items.products if items else None)
        files.refuse_mistyped_weights()
    description = data_warnings.describe(log)
    warnings = list(data_warnings.warnings(log, settings, list_name))
    coverage = Coverage(items, log.item_counts()) if items else None
    if coverage:
        description.append(coverage.sentence)
        warnings += filter(None, [coverage.warning()])
    _, unscored = choose_campaigns(settings, list_name, items.types if items else None, log.has_times)
    warnings += unscored
    click.echo("\n".join(description), err=as_json)
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)

    with progress_bar("Replaying", len(log)) as advance:
        reasons = {reason: each.count for reason, each in files.rejections.items()}
        comparison = compare(log, settings, reasons, advance, list_name=list_name, items=items)
    if coverage:
        comparison.summary.catalogue_share = coverage.share
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(comparison.summary)))
    else:
        _print_tables(comparison.summary)
    if report:
        warnings += [*reading_notes(files), *(reading_notes(items) if items else ())]
        with replacing(report) as draft:
            draft.write_text(
                render(comparison, description, warnings, items, settings.catalogue.parent), "utf-8", "replace"
            )
        click.echo(f"Wrote {report}.", err=True)


def _check_report(report: Path, paths: tuple[Path, ...]) -> None:
    """Refuse a bad --report path before the replay, which may take minutes."""
    if report.exists() and any(report.samefile(path) or path.resolve() in report.resolve().parents for path in paths):
        raise InputError(f"--report would overwrite the input {report}. Give it a name of its own.")
    if not os.access(report.resolve().parent, os.W_OK):
        raise InputError(f"Cannot write {report}: its folder does not exist, or is read-only.")


def _print_tables(summary: Summary) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def new_table(*headings: str, corner: str = "Percent") -> Table:
        columns = (Column(heading, justify="right", no_wrap=True) for heading in headings)
        return Table(corner, *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)

    counts = summary.trials_by_known_events
    figures = new_table("Recall@10", "nDCG@10", "Coverage", "Slots to\nthe top 1%")
    splits = new_table(*(f"Recall, {known} known\n({count:,} trials)" for known, count in counts.items()))
    for name, method in summary.methods.items():
        values = zip((method.recall, method.ndcg, method.coverage), method.intervals.values(), strict=True)
        cells = (f"{100 * value:.1f} [dim]({100 * low:.1f}-{100 * high:.1f})[/]" for value, (low, high) in values)
        figures.add_row(name, *cells, f"{100 * method.head_share:.0f}")
        splits.add_row(name, *(f"{100 * method.by_known_events[k]:.1f}" if counts[k] else "-" for k in counts))
    types = new_table("Trials", *summary.methods, corner="Recall by\nevent type")
    for event_type, count in summary.trials_by_event_type.items():
        recalls = (f"{100 * method.by_event_type[event_type]:.1f}" for method in summary.methods.values())
        types.add_row(Text(printable(event_type), overflow="fold"), f"{count:,}", *recalls)
    Console(highlight=False).print(figures, splits, *([types] if types.row_count > 1 else []))
    for name, meaning in summary.baselines.items():
        click.echo(f"{name}: {meaning}")
    click.echo()
    click.echo(f"{summary.verdict.sentence}\n{summary.served.sentence}\n{summary.over_bestsellers.sentence}")
    if summary.rules:
        click.echo(summary.rules.sentence)
    for cost in summary.campaigns.values():
        click.echo(cost.sentence)
