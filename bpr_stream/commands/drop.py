"""The `drop` command deletes a model that is no longer in use."""

import sys

import click

from bpr_stream.commands.options import with_given
from bpr_stream.errors import InputError, StoredModelError
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.settings_store import SettingsStore
from bpr_stream.store.connection import address, connect
from bpr_stream.store.keys import Keys
from bpr_stream.store.model_index import private_keys
from bpr_stream.store.models import Summary, drop_lists, drop_shard, summarise


@click.command()
@click.argument("name")
@click.option("--lists", is_flag=True, help="Also delete the lists that this model made and no other has replaced.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_given("redis", "prefix")
def drop(given: Given, name: str, lists: bool, yes: bool) -> None:
    """Delete the model NAME from Redis, unless it is being trained or published."""

    settings = given.for_model(name).settings
    client = connect(settings)
    what = f"model {name!r} under the prefix {settings.redis.prefix!r}"
    shards = private_keys(client, settings).get(name, {})
    has_settings = bool(SettingsStore(client, settings).digests().digests[0])
    if not (shards or has_settings or lists):
        raise StoredModelError(f"Redis at {address(client)} holds no {what}. `bpr-stream models` lists those it has.")
    if not yes:
        summary = summarise(client, settings, shards or [0])
        _refuse_if_used(summary)
        if not sys.stdin.isatty():
            raise InputError(f"There is no terminal to ask at. Pass --yes to delete the {what}.")
        contents = f"{summary.events:,} events and its lists" if lists else f"{summary.events:,} events"
        question = f"Delete the {what} at {address(client)}, with {contents}?"
        if not click.confirm(question, err=True):
            raise InputError("Nothing was deleted.")
        shards = private_keys(client, settings).get(name, {})  # the answer may have taken long
    summary = summarise(client, settings, shards or [0])
    _refuse_if_used(summary)
    for shard, private in shards.items():
        if not drop_shard(client, Keys(settings, shard), private):
            raise StoredModelError(f"A trainer has just started on shard {shard} of the {what}. Stop it, and repeat.")
    SettingsStore(client, settings).drop()
    click.echo(f"Dropped the {what}." if shards or has_settings else f"There is no {what}.")
    if summary.promoted:
        click.echo("Its name is still the promoted one, so other models' readers stand by until you promote theirs.")
    if lists:
        click.echo(f"Deleted {drop_lists(client, Keys(settings)):,} of its lists.")


def _refuse_if_used(summary: Summary) -> None:
    uses = [("trained", "stop its trainers")] * summary.trained
    uses += [("published", "publish another model, or stop the reader")] * summary.published
    if uses:
        states, steps = zip(*uses, strict=True)
        raise StoredModelError(
            f"The model {summary.model!r} is being {' and '.join(states)}. First {'; and '.join(steps)}."
        )
