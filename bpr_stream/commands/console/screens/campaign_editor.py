"""A campaign's form, and the preview that comes before it is stored."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from bpr_stream.commands.config_edits import Edit, Outcome, change_settings
from bpr_stream.commands.console import wording
from bpr_stream.commands.console.cards import Card, card_of, cards_of
from bpr_stream.commands.console.conditions import TESTS, Row, offered_fields, offered_values, where_of
from bpr_stream.commands.console.draft import ChangedError, Draft, check_unchanged, digest_of, key_of
from bpr_stream.commands.console.pages import Fields, Page, Redirect, link, message
from bpr_stream.commands.console.samples import Pair, compare
from bpr_stream.commands.console.screens.campaigns import SOURCE
from bpr_stream.commands.console.search import most_chosen
from bpr_stream.commands.console.shop import Shop
from bpr_stream.config.rules import ITEM, Campaign, Rules, parse_where
from bpr_stream.errors import InputError, RuleError, SettingsError
from bpr_stream.lists.campaigns import CheckedCampaign
from bpr_stream.lists.conditions import filters_of
from bpr_stream.lists.make import Lists
from bpr_stream.store.config.records import Records
from bpr_stream.store.config.values import as_json, with_values

_MISTAKES = (InputError, RuleError, SettingsError)
_MATCHES_SHOWN = 6
_SAMPLES_SHOWN = 3
_PLACES_SHOWN = 6


class Matches(NamedTuple):
    """The products that a form's conditions name."""

    total: int = 0
    cards: Sequence[Card] = ()
    error: str | None = None


class Sample(NamedTuple):
    """Some places of one list, without the campaign and with it."""

    pair: Pair
    title: str | None  # of the viewed product
    first_place: int  # from 1
    before: list[Card]
    after: list[Card]


def edit(shop: Shop, fields: Fields) -> Page:
    """`open` names a stored campaign. Otherwise the fields are those of the form, or some of them."""
    name = fields.get("open")
    if name is None:
        return _form(shop, Draft.of_fields(fields), fields.get("more"))
    stored = shop.stored_settings().values().get(key_of(name))
    if not stored:
        return message("There is no such campaign", f"{name} may have been deleted. See the campaigns' history.", 404)
    return _form(shop, Draft.of_stored(name, stored))


def preview(shop: Shop, fields: Fields) -> Page:
    draft = Draft.of_fields(fields)
    try:
        return _preview(shop, draft)
    except _MISTAKES as error:
        return _form_with_error(shop, draft, error)


def apply(shop: Shop, fields: Fields) -> Page | Redirect:
    draft = Draft.of_fields(fields)
    try:
        with shop.shards() as shards:
            _store(shop, draft, shards.first, is_dry_run=False)
    except _MISTAKES as error:
        return _form_with_error(shop, draft, error)
    return Redirect(link("/campaigns", done="stored"))


def _store(shop: Shop, draft: Draft, lists: Lists, is_dry_run: bool) -> Outcome:
    def edit(records: Records) -> Edit:
        check_unchanged(records.values, draft.name, draft.seen)
        return Edit(records.values | _checked(shop, draft, lists))

    return change_settings(shop.stored_settings(), edit, SOURCE, is_dry_run, lists.eligibility)


def _checked(shop: Shop, draft: Draft, lists: Lists) -> dict[str, Any]:
    """The campaign under its key, as a file would have stored it."""
    settings = with_values(shop.given.settings, {draft.key: draft.as_stored(lists.model)})
    return as_json({draft.key: settings.campaigns[draft.name].model_dump(exclude_unset=True)})


def _preview(shop: Shop, draft: Draft) -> Page:
    values = shop.stored_settings().values()
    now = time.time()
    with shop.shards() as shards:
        lists = shards.first
        outcome = _store(shop, draft, lists, is_dry_run=True)
        own = _checked(shop, draft, lists)
        campaign = wording.campaign_of(draft.name, own[draft.key])
        before = with_values(shop.given.settings, values)
        after = with_values(shop.given.settings, values | own)
        moment = max(now, campaign.start)
        pairs = list(compare(shards, campaign, before, after, moment))
        variables: dict[str, object] = {
            "matches": _matches(lists, draft.where, moment),
            "samples": _samples(lists, campaign, pairs, moment),
        }
    changed = defaultdict(list)
    for pair in pairs:
        changed[pair.kind, pair.list_name].append(pair.differs)
    variables |= {"draft": draft, "campaign": campaign, "state": wording.state(campaign, now), "wording": wording}
    warnings = [each for each in outcome.warnings if repr(draft.name) in each]
    return Page("campaign_preview", variables | {"changed": changed, "warnings": warnings})


def _samples(lists: Lists, campaign: Campaign, pairs: Sequence[Pair], now: float) -> list[Sample]:
    """A few lists that change, those that change nearest the top first. Each is shown from where it does."""
    where = CheckedCampaign(campaign, lists.model.catalogue.fields).where

    def cards(items: Sequence[str], others: Sequence[str], word: str) -> list[Card]:
        found = [card_of(lists, item, None if item in others else word) for item in items]
        are_named = lists.eligibility.matches(lists.model.item_ids.find(items), where, now).tolist()
        return [card._replace(is_marked=is_named) for card, is_named in zip(found, are_named, strict=True)]

    samples = []
    for kind in campaign.targets:
        differing = [each for each in pairs if each.kind == kind and each.differs]
        for pair in sorted(differing, key=lambda each: _first_change(each) // _PLACES_SHOWN)[:_SAMPLES_SHOWN]:
            start = _first_change(pair) // _PLACES_SHOWN * _PLACES_SHOWN
            places = slice(start, start + _PLACES_SHOWN)
            title = card_of(lists, pair.owner).title if pair.owner and kind != "user" else None
            before = cards(pair.before[places], pair.after, "Leaves the list")
            samples.append(Sample(pair, title, start + 1, before, cards(pair.after[places], pair.before, "New")))
    return samples


def _first_change(pair: Pair) -> int:
    same = [old == new for old, new in zip(pair.before, pair.after, strict=False)]
    return [*same, False].index(False)


def _form_with_error(shop: Shop, draft: Draft, error: Exception) -> Page:
    """After another person's change, the form shows theirs, and goes on from it. So the next save is a choice."""
    if not isinstance(error, ChangedError):
        return _form(shop, draft, error=str(error))._replace(status=422)
    stored = shop.stored_settings().values().get(draft.key)
    was_new = not draft.seen
    draft.seen = "" if was_new else digest_of(stored)
    theirs = wording.campaign_of(draft.name, stored) if stored else None
    text = f"There is a campaign {draft.name} already. Give yours another name." if was_new else str(error)
    return _form(shop, draft, error=text, theirs=theirs)._replace(status=409)


def _form(
    shop: Shop, draft: Draft, more: str | None = None, error: str | None = None, theirs: Campaign | None = None
) -> Page:
    """`more` names the conditions that get one more row."""
    named = list(shop.stored().settings.lists.named)
    with shop.shards() as shards:
        lists = shards.first
        fields = [*offered_fields(lists.model), ITEM]
        rows = {}
        for part, own in ("where", draft.where), ("when", draft.when):
            blank = [Row(fields[0])] if more == part or not own else []
            rows[part] = [(row, list(offered_values(lists, row))) for row in own + blank]
        matches = _matches(lists, draft.where, time.time())
    variables = {"draft": draft, "rows": rows, "fields": fields, "tests": TESTS, "matches": matches, "more": more}
    names = list(dict.fromkeys(["main", *named, *draft.lists]))
    return Page("campaign_form", variables | {"names": names, "error": error, "theirs": theirs, "wording": wording})


def _matches(lists: Lists, rows: Sequence[Row], now: float) -> Matches | None:
    """None until a condition has a value."""
    model = lists.model
    try:
        filters = filters_of(parse_where(where_of(rows, model)), model.catalogue.fields, Rules())
    except ValueError as error:
        return Matches(error=str(error))
    if not filters:
        return None
    found = lists.eligibility.all_matching(filters, now)
    first = most_chosen(found, model.items.data["count"], _MATCHES_SHOWN)
    return Matches(len(found), cards_of(lists, model.item_ids.at(first.tolist())))
