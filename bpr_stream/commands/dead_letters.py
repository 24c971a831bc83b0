"""The `dead-letters` command prints the latest messages that could not be read."""

import json
from itertools import zip_longest

import click
import msgspec

from bpr_stream.commands.options import with_model
from bpr_stream.commands.tables import print_table
from bpr_stream.store.dead_letters import read_dead_letters
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.safe import printable

_SHOWN_CHARACTERS = 80


@click.command("dead-letters")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--limit", type=click.IntRange(1, 2**31), metavar="N", help="Only the newest N.")
@with_model
def dead_letters(model: StoredModel, as_json: bool, limit: int | None) -> None:
    """Print the latest rejected messages, newest first."""

    shards = model.shards()
    rejected = sum(manifest.counts.rejected for each in shards if (manifest := each.head().manifest))
    in_turn = zip_longest(*(read_dead_letters(each.client, each.keys, limit) for each in shards))
    letters = [letter for some in in_turn for letter in some if letter][:limit]
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(letters)))
        return
    rows = [["TOPIC", "PARTITION", "OFFSET", "REASON", "VALUE", "DETAIL"]]
    for each in letters:
        value = printable(each.value)
        value = value if len(value) <= _SHOWN_CHARACTERS else value[: _SHOWN_CHARACTERS - 3] + "..."
        rows.append([each.topic, str(each.partition), str(each.offset), each.reason, value, each.detail])
    if letters:
        print_table(rows)
    click.echo(f"Showing {len(letters):,} of {rejected:,} rejected, as of the last checkpoint.", err=True)
