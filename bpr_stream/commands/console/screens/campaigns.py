"""The list of campaigns, with their history. Campaigns end, go and come back from here."""

import time
from collections.abc import Callable

from bpr_stream.commands.config_edits import Edit, change_settings
from bpr_stream.commands.console import wording
from bpr_stream.commands.console.draft import ChangedError, check_unchanged, digest_of, key_of
from bpr_stream.commands.console.pages import Fields, Page, Redirect, link, whole_number
from bpr_stream.commands.console.shop import Shop
from bpr_stream.errors import InputError, SettingsError
from bpr_stream.lists.campaign_problems import Problem, problems_of
from bpr_stream.settings import Settings
from bpr_stream.store.config.records import Records
from bpr_stream.store.config.values import with_values, without
from bpr_stream.text.times import to_iso

SOURCE = "the console"
_STATES = ("Live", "Scheduled", "Ended")


def show(shop: Shop, fields: Fields) -> Page:
    records = shop.stored_settings().store.read()
    settings = with_values(shop.given.settings, records.values)
    now = time.time()
    campaigns = sorted(settings.lists.campaigns, key=lambda each: _STATES.index(wording.state(each, now)))
    variables = {
        "campaigns": campaigns,
        "seen": {each.name: digest_of(records.values[each.title]) for each in campaigns},
        "problems": shop.problems.get(records.version, lambda: _problems(shop, settings)),
        "history": records.campaigns.history[::-1] if records.campaigns else [],
        "version": _version(records),
        "to_undo": _to_undo(records),
        "wording": wording,
        "now": now,
    }
    return Page("campaigns", variables)


def end(shop: Shop, fields: Fields) -> Redirect:
    """It stays in the list, so that it can be run again."""
    name = fields.get("name", "")
    key = key_of(name)

    def edit(records: Records) -> Edit:
        check_unchanged(records.values, name, fields.get("seen", ""))
        now = time.time()
        if key not in records.values or not wording.campaign_of(name, records.values[key]).is_live(now):
            raise InputError(f"The campaign {name} is not live, so there is nothing to end.")
        return Edit(records.values | {key: records.values[key] | {"until": to_iso(int(now * 1000) * 1000)}})

    return _store(shop, edit, "ended")


def delete(shop: Shop, fields: Fields) -> Redirect:
    name = fields.get("name", "")

    def edit(records: Records) -> Edit:
        check_unchanged(records.values, name, fields.get("seen", ""))
        return Edit(without(records.values, [key_of(name)]))

    return _store(shop, edit, "deleted")


def undo(shop: Shop, fields: Fields) -> Redirect:
    """It never takes back a change to the other settings, which are an engineer's."""

    def edit(records: Records) -> Edit:
        if _version(records) != whole_number(fields, "version", 0):
            raise ChangedError("Someone else has changed the campaigns meanwhile, so nothing was undone. Look again.")
        return Edit(*records.before_last_change(only_campaigns=True))

    return _store(shop, edit, "undone")


def _store(shop: Shop, edit: Callable[[Records], Edit], done: str) -> Redirect:
    with shop.shards() as shards:
        change_settings(shop.stored_settings(), edit, SOURCE, eligibility=shards.first.eligibility)
    return Redirect(link("/campaigns", done=done))


def _version(records: Records) -> int:
    return records.campaigns.version if records.campaigns else 0


def _to_undo(records: Records) -> int | None:
    """The version of the change that `undo` would take back."""
    try:
        return records.before_last_change(only_campaigns=True)[1].campaigns
    except SettingsError:
        return None


def _problems(shop: Shop, settings: Settings) -> list[Problem]:
    with shop.shards() as shards:
        return list(problems_of(settings, shards.first.eligibility, time.time()))
