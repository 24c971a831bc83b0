"""The `models` command lists the models under a prefix, and which are being trained or published."""

import json
import time
from dataclasses import asdict

import click

from bpr_stream.commands.options import with_given
from bpr_stream.commands.tables import ago, print_table
from bpr_stream.store.config.given import Given
from bpr_stream.store.connection import connect
from bpr_stream.store.model_index import indexed_shards
from bpr_stream.store.models import Summary, summarise

_HEADING = ["MODEL", "KIND", "FACTORS", "EVENTS", "USERS", "SIZE", "CHECKPOINT", "STATE"]


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_given("redis", "prefix")
def models(given: Given, as_json: bool) -> None:
    """List the models in Redis, and say which are being trained and published."""

    settings = given.settings
    client = connect(settings)
    summaries = [
        summarise(client, settings.replace({"model.name": name}), shards)
        for name, shards in indexed_shards(client, settings).items()
    ]
    if as_json:
        click.echo(json.dumps([asdict(summary) for summary in summaries]))
    elif summaries:
        print_table([_HEADING, *map(_cells, summaries)])
    else:
        click.echo(f"There is no model under the prefix {settings.redis.prefix!r}.", err=True)


def _cells(summary: Summary) -> list[str]:
    states = {word: getattr(summary, word) for word in ("trained", "published", "promoted", "unreadable")}
    return [
        summary.model + (f" ({summary.shards} shards)" if summary.shards > 1 else ""),
        *(str(summary.settings.get(key, "")) for key in ("model.kind", "model.factors")),
        f"{summary.events:,}",
        f"{summary.users:,}",
        f"{summary.size_bytes / 1e6:,.1f} MB",
        "none" if summary.saved_at is None else ago(time.time() - summary.saved_at),
        ", ".join(word for word, holds in states.items() if holds) or "idle",
    ]
