"""The `dead-letters` command prints the latest messages that could not be read."""

from __future__ import annotations

import json
from itertools import zip_longest
from typing import TYPE_CHECKING

import click

from bpr_stream.cli.options import with_settings
from bpr_stream.cli.text import print_table
from bpr_stream.safe_text import printable

if TYPE_CHECKING:
    from bpr_stream.settings import Settings

_SHOWN_CHARACTERS = 80


@click.command("dead-letters")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--limit", type=click.IntRange(1, 2**31), metavar="N", help="Only the newest N.")
@with_settings("redis", "prefix")
def dead_letters(settings: Settings, as_json: bool, limit: int | None) -> None:
    """Print the latest rejected messages, newest first."""
    import msgspec

    from bpr_stream.persist.connection import connect
    from bpr_stream.persist.dead_letters import read_dead_letters
    from bpr_stream.persist.shards import checkpoints_of_shards

    shards = checkpoints_of_shards(connect(settings), settings)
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
