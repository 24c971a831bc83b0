"""Checks and stores a change to the settings. The `config` commands and the console both call it."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from bpr_stream.config.keys import steps_of
from bpr_stream.errors import RuleError, SettingsError
from bpr_stream.settings import FIXED, Settings, declared_type
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import PUBLISH, StoredSettings
from bpr_stream.store.config.record import Change
from bpr_stream.store.config.records import Records, Undone
from bpr_stream.store.config.values import (
    CAMPAIGNS,
    STORED_SECTIONS,
    TOPIC,
    Values,
    combined,
    is_stored,
    is_under,
    with_values,
    without,
)
from bpr_stream.store.stored_model import StoredModel

if TYPE_CHECKING:
    from bpr_stream.lists.eligibility import Eligibility


class Outcome(NamedTuple):
    """What a command has done, or in a dry run what it would do."""

    version: int  # in force afterwards
    change: Change | None
    warnings: list[str]


class Edit(NamedTuple):
    """All the values that are to be stored."""

    values: Values
    undone: Undone | None = None


def apply_file(model: StoredSettings, file: Given, source: str, is_dry_run: bool = False) -> Outcome:
    """Each section of the file takes the place of the stored one. Campaigns are merged by name."""
    sections = file.file_sections.intersection(STORED_SECTIONS)
    if not (sections or file.values):
        raise SettingsError(f"The file has nothing to store. The stored sections are {', '.join(STORED_SECTIONS)}.")

    def edit(records: Records) -> Edit:
        return Edit(combined(without(records.values, sections - {CAMPAIGNS}), file.values))

    return change_settings(model, edit, source, is_dry_run)


def unset_key(model: StoredSettings, key: str) -> Outcome:
    steps = steps_of(key)
    if len(steps) < 2 or declared_type(steps if is_stored(key) else steps[:2]) is None:
        raise SettingsError(f"There is no setting {key}. Name one as `config show` does, such as lists.size.")
    if not is_stored(key):
        raise SettingsError(f"{key} is not stored. Each process takes it from its own flags, environment or file.")
    if key == TOPIC or (key in FIXED and model.checkpoints.head().manifest):
        way = "Change it with `config apply`." if key == TOPIC else "Train another model to change it."
        raise SettingsError(f"{key} cannot return to its default. {way}")

    def edit(records: Records) -> Edit:
        if steps[0] == CAMPAIGNS and f"{CAMPAIGNS}.{steps[1]}" not in records.values:
            raise SettingsError(f"There is no campaign {steps[1]!r}. `bpr-stream config show` lists them.")
        return Edit(without(records.values, [key]))

    return change_settings(model, edit, f"config unset {key}")


def undo_last(model: StoredSettings) -> Outcome:
    return change_settings(model, lambda records: Edit(*records.before_last_change()), "config undo")


def change_settings(
    model: StoredSettings,
    edit: Callable[[Records], Edit],
    source: str,
    is_dry_run: bool = False,
    eligibility: "Eligibility | None" = None,
) -> Outcome:
    """If another change comes between, `edit` runs again. `eligibility` saves loading the catalogue for the checks."""
    outcome = Outcome(0, None, [])

    def checked(records: Records) -> Records:
        nonlocal outcome
        now = time.time()
        before = model.or_unstored(records, now)
        values, undone = edit(before)
        after = model.changed(records, values, source, now, undone)
        change = before.change_to(after.values)
        if not (change.before or change.after or undone):
            outcome = Outcome(before.version, None, [])
            return records
        warnings = [] if undone else _check_rules(model, change, after.values, eligibility)
        outcome = Outcome(after.version, change, warnings + _topic_warnings(change))
        return records if is_dry_run else after

    model.store.update(checked)
    return outcome


def _check_rules(model: StoredSettings, change: Change, values: Values, eligibility: "Eligibility | None") -> list[str]:
    """Refuse rules that do not suit the catalogue, unless it is yet to come or about to be read anew."""
    from bpr_stream.commands.doctor.rule_checks import check_lists, rules_in_use  # here, as they need numba
    from bpr_stream.lists.eligibility import Eligibility

    settings = with_values(model.given.settings, values)
    keys = change.before | change.after
    has_rules = rules_in_use(settings) and any(is_under(key, ["lists", "catalogue.complete"]) for key in keys)
    has_campaigns = settings.campaigns and any(is_under(key, PUBLISH.stores) for key in keys)
    if not (has_rules or has_campaigns):
        return []
    stored = StoredModel(model.checkpoints.client, settings)
    items = eligibility.model if eligibility else stored.load_items() if stored.manifest() else None
    eligibility = eligibility or (Eligibility(items) if items else None)
    is_remapped = any(is_under(key, ["catalogue"]) and key not in PUBLISH.stores for key in keys)
    warnings = list(_check_campaigns(settings, None if is_remapped else eligibility, change)) if has_campaigns else []
    if not has_rules:
        return warnings
    if not items:
        return [*warnings, "The model has no catalogue yet, so the rules were not checked. Their lists wait for one."]
    finding = check_lists(settings, items, {}, None)
    if finding.status == "failed" and not is_remapped:
        raise RuleError(f"{finding.text} Nothing was stored.")
    return warnings if finding.status == "ok" else [*warnings, finding.text]


def _check_campaigns(settings: Settings, eligibility: "Eligibility | None", change: Change) -> Iterator[str]:
    """A mistake in a campaign that was stored earlier does not hold up this change."""
    from bpr_stream.lists.campaign_problems import problems_of  # here, as it needs numba

    for problem in problems_of(settings, eligibility, time.time()):
        if problem.is_mistake and problem.campaign.title in change.after:
            raise RuleError(f"{problem.text} Nothing was stored.")
        yield problem.text


def _topic_warnings(change: Change) -> list[str]:
    old, new = (values.get(TOPIC, [None])[0] for values in (change.before, change.after))
    if old is None or old == new:
        return []
    return [
        f"The model goes on from the start of the topic {new}. Its control topic is now {new}.control and, unless "
        f"catalogue.topic is set, its catalogue is that of {new}.catalogue."
    ]
