"""Runs every check, in the order that they are shown. A failure skips only the checks that depend on it."""

from collections.abc import Iterator
from contextlib import suppress

from bpr_stream.commands.doctor.campaign_checks import check_campaigns
from bpr_stream.commands.doctor.catalogue_checks import CatalogueChecks
from bpr_stream.commands.doctor.erasure_checks import check_erasures
from bpr_stream.commands.doctor.experiment_checks import check_experiment
from bpr_stream.commands.doctor.findings import Finding, skipped
from bpr_stream.commands.doctor.kafka_checks import Reached, check_source
from bpr_stream.commands.doctor.mapping_checks import check_baskets, check_impressions
from bpr_stream.commands.doctor.model_checks import StoredChecks
from bpr_stream.commands.doctor.redis_checks import JUDGES, check_scripts, check_servers
from bpr_stream.commands.doctor.row_checks import check_rows
from bpr_stream.commands.doctor.rule_checks import check_had_types, check_lists, check_named_together, rules_in_use
from bpr_stream.commands.doctor.serve_checks import check_serve
from bpr_stream.commands.doctor.surge_checks import check_surges
from bpr_stream.errors import BprError
from bpr_stream.events.erasures import Erasures
from bpr_stream.events.items import uses_catalogue
from bpr_stream.events.mapper import Mapper
from bpr_stream.events.overlap import Overlap
from bpr_stream.records import Events
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.connection import connect
from bpr_stream.store.stored_model import StoredModel


def examine(given: Given) -> Iterator[Finding]:
    settings = given.settings
    stored = None
    reached = Reached()
    try:
        client = connect(settings, patient=False)
    except BprError as error:
        yield Finding("redis", "failed", str(error))
        yield from skipped([*JUDGES, "scripts", *StoredChecks.NAMES], "Redis")
        positions = []
        filters = (Overlap(), Erasures())
    else:
        yield from check_servers(client)
        yield check_scripts(client, settings)
        stored = StoredChecks(client, given)
        yield from stored.run()
        settings = stored.settings
        positions = stored.places
        filters = stored.filters
    yield from check_source(settings, positions or [{}] * settings.scale.shards, filters, reached)
    mapped = None
    with suppress(BprError):  # the check `mapping` has reported it
        mapped = Mapper(settings).map(reached.records) if reached.records else None
    events = mapped.events if mapped else None
    traffic = mapped.traffic if mapped else None
    yield from check_surges(stored.surges if stored else (), traffic, settings.events.placeholders)
    yield from check_impressions(settings, mapped)
    yield from check_rows(settings, reached.records, mapped, StoredModel(client, settings) if stored else None)
    if settings.lists.together and events:
        yield check_baskets(events)
    yield from check_named_together(settings)
    yield from check_had_types(settings, StoredModel(client, settings) if stored and stored.is_known else None, mapped)
    yield from _check_catalogue(settings, stored, reached, events)
    if stored and settings.campaigns:
        yield check_campaigns(settings, stored.items)
    if stored:
        yield from check_experiment(StoredModel(client, settings))
        yield from check_erasures(client, settings)
    yield from check_serve(settings)


def _check_catalogue(
    settings: Settings, stored: StoredChecks | None, reached: Reached, events: Events | None
) -> Iterator[Finding]:
    """They need the stored items and the latest events. There are findings only with a catalogue or a rule."""
    has_rules = bool(rules_in_use(settings))
    if not stored or not stored.is_known:
        yield from skipped(["catalogue"] * uses_catalogue(settings) + ["rules"] * has_rules, "the model in Redis")
        return
    catalogue = CatalogueChecks(settings, stored.items.catalogue if stored.items else None)
    finding = catalogue.run(reached.admin, events)
    if finding:
        yield finding
    if has_rules:
        yield check_lists(settings, stored.items, catalogue.sampled_fields, events)
