"""Works out the messages that bring a catalogue topic into line with a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

from bpr_stream.events.items import OWN_ID
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.kafka.catalogue_topic import Message, digest


@dataclass(slots=True)
class Loaded:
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
