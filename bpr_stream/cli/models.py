"""`models` and `drop`: the models under a prefix, listed and removed."""

from __future__ import annotations

import json
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from bpr_stream.cli.options import with_settings
from bpr_stream.cli.text import ago, print_table
from bpr_stream.errors import InputError, StoredModelError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from bpr_stream.persist.catalogue import ModelState
    from bpr_stream.persist.connection import Client
    from bpr_stream.settings import Settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_settings("redis", "prefix")
def models(settings: Settings, as_json: bool) -> None:
    """List the models in Redis, and say which are being trained and published."""
    from bpr_stream.persist.catalogue import stored_shards
    from bpr_stream.persist.connection import connect

    client = connect(settings)
    described = [
        _describe(name, _states(client, settings.replace({"model.name": name}), shards))
        for name, shards in stored_shards(client, settings).items()
    ]
    if as_json:
        click.echo(json.dumps(described))
    elif described:
        heading = ["MODEL", "KIND", "FACTORS", "EVENTS", "USERS", "SIZE", "CHECKPOINT", "STATE"]
        print_table([heading, *map(_cells, described)])
    else:
        click.echo(f"There is no model under the prefix {settings.redis.prefix!r}.", err=True)


@click.command()
@click.argument("name")
@click.option("--lists", is_flag=True, help="Also delete the users' lists that this model made.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_settings("redis", "prefix")
def drop(settings: Settings, name: str, lists: bool, yes: bool) -> None:
    """Delete the model NAME from Redis, unless it is being trained or published."""
    from bpr_stream.persist.catalogue import drop_lists, drop_shard, stored_shards
    from bpr_stream.persist.connection import address, connect
    from bpr_stream.persist.keys import Keys

    settings = settings.replace({"model.name": name})
    client = connect(settings)
    what = f"model {name!r} under the prefix {settings.redis.prefix!r}"
    shards = stored_shards(client, settings).get(name, {})
    if not shards and not lists:
        raise StoredModelError(f"Redis at {address(client)} holds no {what}. `bpr-stream models` lists those it has.")
    if not yes:
        events = _unused(client, settings, shards)["events"]
        if not sys.stdin.isatty():
            raise InputError(f"There is no terminal to ask at. Pass --yes to delete the {what}.")
        question = f"Delete the {what} at {address(client)}, with {events:,} events{' and its lists' * lists}?"
        if not click.confirm(question, err=True):
            raise InputError("Nothing was deleted.")
        shards = stored_shards(client, settings).get(name, {})  # the answer may have taken long
    _unused(client, settings, shards)
    for shard, private in shards.items():
        if not drop_shard(client, Keys(settings, shard), private):
            raise StoredModelError(f"A trainer has just started on shard {shard} of the {what}. Stop it, and repeat.")
    click.echo(f"Dropped the {what}." if shards else f"There is no {what}.")
    if lists:
        click.echo(f"Deleted {drop_lists(client, Keys(settings)):,} of its lists.")


def _states(client: Client, settings: Settings, shards: Iterable[int]) -> list[ModelState]:
    from bpr_stream.persist.catalogue import state_of
    from bpr_stream.persist.keys import Keys

    return [state_of(client, Keys(settings, shard)) for shard in shards]


def _unused(client: Client, settings: Settings, shards: Iterable[int]) -> dict[str, Any]:
    """The model's description, provided that no service is at work on it."""
    model = _describe(settings.model.name, _states(client, settings, shards or [0]))
    ways_out = {"trained": "stop its trainers, standbys too", "published": "publish another model, or stop the reader"}
    if uses := [use for use in ways_out if model[use]]:
        steps = "; and ".join(ways_out[use] for use in uses)
        raise StoredModelError(f"The model {settings.model.name!r} is being {' and '.join(uses)}. First {steps}.")
    return model


def _describe(name: str, states: list[ModelState]) -> dict[str, Any]:
    manifests = [state.manifest for state in states if state.manifest]
    return {
        "model": name,
        "settings": manifests[0].settings if manifests else {},
        "shards": len(states),
        "events": sum(manifest.counts.events for manifest in manifests),
        "users": sum(manifest.counts.users for manifest in manifests),
        "size_bytes": sum(layer.size_bytes for manifest in manifests for layer in manifest.layers),
        "saved_at": min((manifest.saved_at for manifest in manifests), default=None),
        "trained": any(state.is_trained for state in states),
        "published": any(state.is_published for state in states),
        "unreadable": any(state.damage for state in states),
    }


def _cells(model: dict[str, Any]) -> list[str]:
    return [
        model["model"],
        *(str(model["settings"].get(key, "")) for key in ("model.kind", "model.factors")),
        f"{model['events']:,}",
        f"{model['users']:,}",
        f"{model['size_bytes'] / 1e6:,.1f} MB",
        "none" if model["saved_at"] is None else ago(time.time() - model["saved_at"]),
        ", ".join(word for word in ("trained", "published", "unreadable") if model[word]) or "idle",
    ]
