"""The `config` commands show and change the settings that are stored with a model."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import click
import tomlkit

from bpr_stream.commands.given_settings import gather
from bpr_stream.commands.options import FILE, with_given
from bpr_stream.config.keys import steps_of
from bpr_stream.errors import RuleError, SettingsError, StoredModelError
from bpr_stream.settings import FIXED, declared_type
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import PUBLISH, StoredSettings
from bpr_stream.store.config.record import Change, Record
from bpr_stream.store.config.values import (
    STORED_SECTIONS,
    TOPIC,
    Values,
    combined,
    is_stored,
    is_under,
    nested,
    with_values,
    without,
)
from bpr_stream.store.connection import connect
from bpr_stream.store.stored_model import StoredModel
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

    A section that FILE lacks stays as it is. FILE may also hold addresses and secrets, which are never stored.
    """

    file = gather(settings_file, {}, [], {})
    model = _model_of(given)
    _report(model, apply_file(model, file, f"config apply {settings_file.name}", dry_run), dry_run)


@config.command()
@click.argument("key")
@with_given("redis", "prefix")
def unset(given: Given, key: str) -> None:
    """Return KEY to its default. It may be a part of a setting, such as lists.where.brand or lists.named.home."""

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


class Outcome(NamedTuple):
    """What a command has done, or in a dry run what it would do."""

    version: int  # in force afterwards
    change: Change | None
    warnings: list[str]


class _Edit(NamedTuple):
    values: Values
    undoes: int | None = None


def apply_file(model: StoredSettings, file: Given, source: str, is_dry_run: bool = False) -> Outcome:
    """Each section of the file takes the place of the stored one."""
    sections = file.file_sections.intersection(STORED_SECTIONS)
    if not (sections or file.values):
        raise SettingsError(f"The file has nothing to store. The stored sections are {', '.join(STORED_SECTIONS)}.")
    return _change(
        model, lambda record: _Edit(combined(without(record.values, sections), file.values)), source, is_dry_run
    )


def unset_key(model: StoredSettings, key: str) -> Outcome:
    steps = steps_of(key)
    if len(steps) < 2 or declared_type(steps if is_stored(key) else steps[:2]) is None:
        raise SettingsError(f"There is no setting {key}. Name one as `config show` does, such as lists.size.")
    if not is_stored(key):
        raise SettingsError(f"{key} is not stored. Each process takes it from its own flags, environment or file.")
    if key == TOPIC or (key in FIXED and model.checkpoints.head().manifest):
        way = "Change it with `config apply`." if key == TOPIC else "Train another model to change it."
        raise SettingsError(f"{key} cannot return to its default. {way}")
    return _change(model, lambda record: _Edit(without(record.values, [key])), f"config unset {key}")


def undo_last(model: StoredSettings) -> Outcome:
    def edit(record: Record) -> _Edit:
        change = record.last_standing_change()
        return _Edit(record.values_before(change), change.version)

    return _change(model, edit, "config undo")


def _change(model: StoredSettings, edit: Callable[[Record], _Edit], source: str, is_dry_run: bool = False) -> Outcome:
    outcome = Outcome(0, None, [])

    def checked(record: Record | None) -> Record | None:
        nonlocal outcome
        now = time.time()
        before = model.or_unstored(record, now)
        values, undoes = edit(before)
        after = model.changed(record, values, source, now, undoes)
        change = before.change_to(after.values)
        if not (change.before or change.after or undoes):
            outcome = Outcome(before.version, None, [])
            return record
        warnings = [] if undoes else _check_rules(model, change, after.values)
        outcome = Outcome(after.version, after.history[-1] if record else change, warnings + _topic_warnings(change))
        return record if is_dry_run else after

    model.store.update(checked)
    return outcome


def _check_rules(model: StoredSettings, change: Change, values: Values) -> list[str]:
    """Refuse rules that do not suit the catalogue, unless it is yet to come or about to be read anew."""
    from bpr_stream.commands.doctor.rule_checks import check_lists, rules_in_use  # here, as it needs numba

    settings = with_values(model.given.settings, values)
    keys = change.before | change.after
    if not (rules_in_use(settings) and any(is_under(key, PUBLISH.stores) for key in keys)):
        return []
    stored = StoredModel(model.checkpoints.client, settings)
    items = stored.load_items() if stored.manifest() else None
    if not items:
        return ["The model has no catalogue yet, so the rules were not checked. Their lists wait for one."]
    finding = check_lists(settings, items, {}, None)
    is_remapped = any(is_under(key, ["catalogue"]) and key not in PUBLISH.stores for key in keys)
    if finding.status == "failed" and not is_remapped:
        raise RuleError(f"{finding.text} Nothing was stored.")
    return [] if finding.status == "ok" else [finding.text]


def _topic_warnings(change: Change) -> list[str]:
    old, new = (values.get(TOPIC, [None])[0] for values in (change.before, change.after))
    if old is None or old == new:
        return []
    return [
        f"The model goes on from the start of the topic {new}. Its control topic is now {new}.control and, unless "
        f"catalogue.topic is set, its catalogue is that of {new}.catalogue."
    ]
