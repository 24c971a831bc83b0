"""The `config` commands show and change the settings that are stored with a model."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import tomlkit

from bpr_stream.commands.config_edits import Outcome, apply_file, undo_last, unset_key
from bpr_stream.commands.given_settings import gather
from bpr_stream.commands.options import FILE, with_given
from bpr_stream.errors import StoredModelError
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.record import Change
from bpr_stream.store.config.values import (
    STORED_SECTIONS,
    nested,
)
from bpr_stream.store.connection import connect
from bpr_stream.text.safe import printable

_SHOWN_CHARACTERS = 1000  # of a value in a list of changes


@click.group()
def config() -> None:
    """Show or change the stored settings, which every service follows."""


@config.command()
@click.option("--history", is_flag=True, help="List the last 50 changes, newest first.")
@with_given("redis", "prefix")
def show(given: Given, history: bool) -> None:
    """Print the settings in force, as TOML that `config apply` takes. A key that is absent has its default."""

    model = _model_of(given)
    record = model.store.read()
    if not (record or model.checkpoints.head().manifest):
        raise StoredModelError(
            f"No settings are stored for the model {model.name!r} under the prefix {given.settings.redis.prefix!r}. "
            "A trainer stores them when it starts. Check --redis, --prefix and model.name."
        )
    if not record:
        click.echo("# No settings are stored yet, so each process goes by its own. The next trainer stores its own.")
        return
    if history:
        for change in reversed(record.history):
            click.echo(printable(_heading(change)))
            _print_lines(change)
        return
    tables: dict[str, Any] = {section: {} for section in STORED_SECTIONS} | nested(record.values)
    click.echo(
        printable(f"# The model {model.name!r}, version {record.version}. A key that is absent has its default.")
    )
    click.echo(f"\n{tomlkit.dumps(_without_nulls(tables))}".encode(), nl=False)


@config.command()
@click.argument("settings_file", metavar="FILE", type=FILE)
@click.option("--dry-run", is_flag=True, help="Check the file and print the difference, but store nothing.")
@with_given("redis", "prefix")
def apply(given: Given, settings_file: Path, dry_run: bool) -> None:
    """Check FILE, print how it differs, and store its sections in place of the present ones.

    A section that FILE lacks stays as it is, and so does a campaign. FILE may also hold addresses and secrets,
    which are never stored.
    """

    file = gather(settings_file, {}, [], {})
    model = _model_of(given)
    _report(model, apply_file(model, file, f"config apply {settings_file.name}", dry_run), dry_run)


@config.command()
@click.argument("key")
@with_given("redis", "prefix")
def unset(given: Given, key: str) -> None:
    """Return KEY to its default. It may be a part of a setting, such as lists.where.brand or lists.named.home.

    campaigns.NAME deletes that campaign.
    """

    model = _model_of(given)
    _report(model, unset_key(model, key))


@config.command()
@with_given("redis", "prefix")
def undo(given: Given) -> None:
    """Take back the last change. Each further call goes one step further back."""

    model = _model_of(given)
    _report(model, undo_last(model))


def _model_of(given: Given) -> StoredSettings:

    return StoredSettings(connect(given.settings), given)


def _report(model: StoredSettings, outcome: Outcome, is_dry_run: bool = False) -> None:
    if not outcome.change:
        click.echo(f"Nothing differs, so the settings of the model {model.name!r} stay as they are.")
        return
    _print_lines(outcome.change)
    for warning in outcome.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    if is_dry_run:
        click.echo("This was a dry run, so nothing was stored.")
    else:
        click.echo(f"Stored version {outcome.version} for the model {model.name!r}. Running services follow it.")


def _heading(change: Change) -> str:
    undone = f", which took back version {change.undoes}" if change.undoes else ""
    moment = datetime.fromtimestamp(change.time, UTC)
    return f"Version {change.version}, {moment:%Y-%m-%d %H:%M:%S} UTC, by {change.source}{undone}"


def _print_lines(change: Change) -> None:
    for line in change.lines(_SHOWN_CHARACTERS):
        click.echo(f"  {printable(line)}")


def _without_nulls(value: Any) -> Any:
    """TOML has no null. A setting that Python has set to None is at its default."""
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return value
