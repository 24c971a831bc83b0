"""The `catalogue` commands send a file of items to the catalogue's topic, and print one item."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from bpr_stream.commands.files import read_catalogue
from bpr_stream.commands.options import FILE, with_settings
from bpr_stream.commands.terminal import progress_bar, status_line
from bpr_stream.errors import InputError, ServerError
from bpr_stream.events.fields import for_people, type_by_name
from bpr_stream.events.item_mapper import ItemMapper
from bpr_stream.events.items import OWN_ID
from bpr_stream.events.values import to_id
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.kafka.catalogue_topic import CatalogueTopic, Message, digest
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.ids import Ids
from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect
from bpr_stream.store.stored_model import StoredModel


@click.group()
def catalogue() -> None:
    """Load the items' fields from a file, or look at an item."""


@catalogue.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.option("--replace", is_flag=True, help="Also remove the items that the file lacks.")
@click.option("--to", "target", metavar="TOPIC", help="One of several catalogue topics.  [default: the first]")
@with_settings("kafka", "topic", "redis", "prefix")
def load(settings: Settings, path: Path, replace: bool, target: str | None) -> None:
    """Send the items of FILE that differ from the catalogue's topic."""

    if target is not None and target not in settings.catalogue_topics:
        raise InputError(f"--to is {target!r}, but catalogue.topic has only {', '.join(settings.catalogue_topics)}.")
    topic = CatalogueTopic(settings, target or settings.catalogue_topics[0])
    items = read_catalogue(path, settings)
    counts = Loaded()
    for name, kind in items.types.items():
        field = settings.catalogue.fields.get(name)
        if kind == "time" and not (type_by_name(name) or (field and field.type)):
            click.echo(
                f"Warning: JSON has no times, so the trainer will take {name!r} for tags. End the name in _at, or set "
                "its type in catalogue.fields.",
                err=True,
            )
    with status_line(f"Reading the topic {topic.name}") as progress:
        held = topic.digests(lambda count: progress(f"Reading the topic {topic.name}: {count:,} messages"))
    with progress_bar("Sending", items.count, "items") as advance:
        topic.send(changes(items, held, replace, counts, advance))
    click.echo(
        f"{topic.name}: {counts.added:,} added, {counts.changed:,} changed, {counts.removed:,} removed, "
        f"{counts.unchanged:,} unchanged, {sum(each.count for each in items.rejections.values()):,} rejected."
    )
    if counts.withheld:
        raise InputError(
            f"The file lacks {counts.withheld:,} of the topic's items, but none was removed, as any of them may be in "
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


@dataclass(slots=True)
class Loaded:
    """Counts what a load does to the topic's items."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    unchanged: int = 0
    withheld: int = 0  # removals, because a row that cannot be read may be any of these items


def changes(
    items: CatalogueFile, held: dict[str, int], replace: bool, counts: Loaded, advance: Callable[[int], None]
) -> Iterator[tuple[str, Message | None]]:
    """The messages that make the topic say what the file does. `held` has the topic's digests, and is used up."""
    for done, (item, message) in enumerate(messages_of(items), 1):
        earlier = held.pop(item, None)
        if earlier is not None and earlier == digest(message):
            counts.unchanged += 1
        else:
            counts.added += earlier is None
            counts.changed += earlier is not None
            yield item, message
        if not done % 1000 or done == items.count:
            advance(done)
    absent = [item for item in held if item not in items.rejected_ids] if replace else []
    if items.nameless_rows:
        counts.withheld = len(absent)
    else:
        counts.removed = len(absent)
        yield from ((item, None) for item in absent)


def messages_of(items: CatalogueFile) -> Iterator[tuple[str, Message]]:
    """They have the fields' own names, and so a trainer reads them under any mapping."""
    times = [name for name, kind in items.types.items() if kind == "time"]
    for item, fields, _ in chain.from_iterable(items.batches()):
        message: Message = {OWN_ID: item} | (fields or {})
        for name in times:
            if name in message:
                message[name] = datetime.fromtimestamp(message[name], UTC).isoformat()
        yield item, message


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
    mapper = ItemMapper(settings, Catalogue(Ids()))
    fields = dict[str, Any]()
    is_held = False
    for topic in settings.catalogue_topics:
        latest: list[tuple[int, dict[str, Any] | None]] = []
        for record in CatalogueTopic(settings, topic).records(lambda _: None):
            mapped = mapper.map([record])
            for other, part, _ in mapped.updates:
                if other == item:
                    latest.append((record.time_ms, part and for_people(part, mapped.types)))
        if latest and (part := max(reversed(latest), key=itemgetter(0))[1]) is not None:
            fields = fields | part
            is_held = True
    return fields if is_held else None
