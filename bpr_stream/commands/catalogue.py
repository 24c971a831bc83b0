"""The `catalogue` commands send a file of items to the catalogue's topic, and print one item."""

import json
from pathlib import Path
from typing import Any

import click

from bpr_stream.commands.files import read_catalogue
from bpr_stream.commands.load_plan import LoadPlan
from bpr_stream.commands.options import FILE, with_settings
from bpr_stream.commands.terminal import progress_bar, status_line
from bpr_stream.errors import BprError, InputError, ServerError
from bpr_stream.events.fields import for_people
from bpr_stream.events.items import OWN_ID
from bpr_stream.events.topic_items import TopicItems
from bpr_stream.events.values import to_id
from bpr_stream.kafka.catalogue_topic import CatalogueTopic
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.ids import Ids
from bpr_stream.settings import Settings
from bpr_stream.store.connection import REDIS_ERRORS, connect
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.store.stored_titles import stored_catalogue
from bpr_stream.text.counts import counted
from bpr_stream.text.safe import printable


@click.group()
def catalogue() -> None:
    """Load the items' fields from a file, or look at an item."""


@catalogue.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.option("--replace", is_flag=True, help="Also remove the items that the file lacks.")
@click.option("--merge", is_flag=True, help="Change only the file's columns, and keep the items' other fields.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and send nothing.")
@click.option("--force", is_flag=True, help="Load a file that looks like a mistake, as by removing most items.")
@click.option("--to", "target", metavar="TOPIC", help="One of several catalogue topics.  [default: the first]")
@with_settings("kafka", "topic", "redis", "prefix")
def load(
    settings: Settings, path: Path, replace: bool, merge: bool, dry_run: bool, force: bool, target: str | None
) -> None:
    """Send the items of FILE that differ from the catalogue's topic."""

    if target is not None and target not in settings.catalogue_topics:
        raise InputError(f"--to is {target!r}, but catalogue.topic has only {', '.join(settings.catalogue_topics)}.")
    topic = CatalogueTopic(settings, target or settings.catalogue_topics[0])
    part = settings.catalogue_topics.index(topic.name)
    items = read_catalogue(path, settings, is_partial=merge)
    with status_line("Reading the model's catalogue") as progress:
        stored = _stored_catalogue(settings, part)
        held = TopicItems(settings, stored.fields)
        held.read(topic.records(lambda count: progress(f"Reading the topic {topic.name}: {count:,} messages")))
        progress(f"Comparing {counted(items.count, 'item')} with the topic")
        plan = LoadPlan(settings, items, held, stored, part, replace=replace, merge=merge)
        risks = [] if force else plan.risks()
    summary = (
        f"{topic.name}: {len(plan.added):,} added, {len(plan.changed):,} changed, {len(plan.removed):,} removed, "
        f"{plan.unchanged:,} unchanged, {items.nameless_rows:,} rejected."
    )
    if "bad_field" in items.rejections:
        summary += f" Left out: {counted(items.rejections['bad_field'].count, 'bad value')}."
    for line in _field_changes(plan) if dry_run or not risks else ():
        click.echo(printable(line), err=not dry_run)
    if dry_run:
        click.echo(f"{summary} Nothing was sent, as this is a dry run.")
    if risks:
        lines = f"{path} is refused, and nothing was sent.", *risks, "To load it as it is, add --force."
        raise InputError(" ".join(lines))
    if not dry_run:
        with progress_bar("Sending", len(plan), "items") as advance:
            topic.send(plan.messages(), plan.types, advance)
        click.echo(summary)
    if plan.withheld:
        raise InputError(
            f"The file lacks {plan.withheld:,} of the topic's items, but none was removed, as any of them may be in "
            f"a rejected row whose id cannot be read. Correct or delete such rows ({items.nameless_rows:,}), and load "
            "it again."
        )


@catalogue.command()
@click.argument("item")
@with_settings("redis", "prefix", "kafka", "topic")
def show(settings: Settings, item: str) -> None:
    """Print ITEM's fields as JSON: the model's or, if Redis has no model, the topics'."""

    with status_line("Reading the catalogue"):
        fields, notes = find_item(settings, to_id(item, "item"))
    for note in notes:
        click.echo(note, err=True)
    click.echo(json.dumps(fields))


def _field_changes(plan: LoadPlan) -> list[str]:
    retyped = [f"The field {name!r} changes its type to {kind}." for name, kind in plan.retyped.items()]
    lost = [f"The field {name!r} is taken from {counted(count, 'item')}." for name, count in plan.lost_fields.items()]
    return retyped + sorted(lost)


def _stored_catalogue(settings: Settings, part: int) -> Catalogue:
    """It is empty if Redis has no model that reads this topic. A load can do without Redis."""
    try:
        with connect(settings, patient=False) as client:
            shard = StoredModel(client, settings).shard()
            manifest = shard.head().manifest
            mapping = manifest.trained_with.catalogue if manifest and manifest.trained_with else None
            if not mapping or mapping.topics[part : part + 1] == (settings.catalogue_topics[part],):
                return stored_catalogue(shard)
    except (BprError, *REDIS_ERRORS) as error:
        if settings.is_explicit("redis.url"):
            click.echo(
                f"Warning: the model cannot be read, so the file is compared with the topic alone. {error}", err=True
            )
    return Catalogue(Ids())


def find_item(settings: Settings, item: str) -> tuple[dict[str, Any], list[str]]:
    """The id and the fields, and notes for the user. Raises InputError for an unknown item."""
    notes = list[str]()
    name = settings.model.name
    try:
        model = StoredModel(connect(settings, patient=False), settings)
        started = [shard.keys.shard for shard in model.planned_shards() if shard.head().manifest]
    except ServerError:
        if settings.is_explicit("redis.url"):
            raise
        started = []
    if started:
        catalogue = model.load(started[0], notes).model.catalogue  # every shard has the whole of it
        types = {field: summary.type for field, summary in catalogue.fields.items()}
        fields = for_people(catalogue.item(item), types) if item in catalogue else None
        place = f"the catalogue of the model {name!r}, which has {len(catalogue):,} items"
    else:
        fields = _from_topics(settings, item)
        place = f"the topic {' or '.join(settings.catalogue_topics)}"
        notes.append(f"No model {name!r} can be read from Redis, so this is from {place}.")
    if fields is None:
        raise InputError(f"There is no item {item!r} in {place}. Check the id, or send it with `catalogue load`.")
    return {OWN_ID: item} | fields, notes


def _from_topics(settings: Settings, item: str) -> dict[str, Any] | None:
    """As a trainer would have it: the last good message of each topic, where a later topic's fields win."""
    fields = None
    for topic in settings.catalogue_topics:
        held = TopicItems(settings, {})
        held.read(CatalogueTopic(settings, topic).records(lambda _: None))
        if item in held:
            fields = (fields or {}) | held.part(item)
    return fields
