"""The `recommend` command prints the list that an application would read."""

import math
import re
import time
from typing import Any

import click
import msgspec

from bpr_stream.commands.given_settings import typed_value
from bpr_stream.commands.options import Command, with_given
from bpr_stream.errors import BprError, StoredModelError
from bpr_stream.events.values import to_id
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import PUBLISH
from bpr_stream.store.config.settings_store import SettingsStore
from bpr_stream.store.config.values import combined
from bpr_stream.store.connection import REDIS_ERRORS, Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList, list_names
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.store.stored_titles import LargeCatalogueError, stored_titles
from bpr_stream.text.safe import printable, printable_json

_QUICK_TITLES_BYTES = 32_000_000


def list_options(command: Command) -> Command:
    """Give a command --list and --market, and pass it `name` and `market`."""
    name = click.option("--list", "name", metavar="NAME", default="", callback=_list_name, help="A named list.")
    market = click.option(
        "--market", metavar="VALUE", callback=_market, help="Whose trending list a user with no list gets."
    )
    return name(market(command))


def fields_option(command: Command) -> Command:
    """Give a command --fields, and pass it the names as `fields`."""
    text = "Add these fields of the catalogue, such as title,price."
    return click.option("--fields", metavar="NAMES", multiple=True, callback=_field_names, help=text)(command)


def _field_names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _list_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,100}", name):
        raise click.BadParameter("a list's name has up to 100 letters, digits, - and _.")
    return name


def _market(context: click.Context, parameter: click.Parameter, market: str | None) -> str | None:

    return None if market is None else to_id(market, "market")


def _where(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    conditions = [text.partition("=") for text in texts]
    if not all(equals for _, equals, _ in conditions):
        raise click.BadParameter("write it as FIELD=VALUE, such as brand=Acme or 'price={max=20}'.")
    return {field.strip(): typed_value("lists.where.field", value) for field, _, value in conditions}


@click.command()
@click.argument("user")
@list_options
@click.option("-n", "n", type=click.IntRange(min=0), metavar="N", help="How many items.  [default: the list's size]")
@click.option("--where", multiple=True, callback=_where, metavar="FIELD=VALUE", help="A further condition. Repeatable.")
@click.option("--items", multiple=True, metavar="ID", help="A visit, oldest first, after the history. Repeatable.")
@click.option("--among", multiple=True, metavar="ID", help="Sort exactly these items. Repeatable.")
@click.option("--keep-order", type=float, metavar="SHARE", help="From 0, the model's order, to 1, that of --among.")
@click.option("--exclude", multiple=True, metavar="ID", help="Leave this item out. Repeatable.")
@fields_option
@click.option("--titles/--no-titles", default=None, help="Add titles even from a large catalogue, or add none.")
@with_given("redis", "prefix")
def recommend(given: Given, user: str, name: str, market: str | None, titles: bool | None, **fields: Any) -> None:
    """Print the list that an application would read for USER. That is their own, or else the trending one.

    With -n, --where, --items, --among, --exclude or --fields, it ranks the list afresh, as `serve` would. So it does
    under other rules than the stored ones, as by --set. That is a preview, and changes nothing.
    """
    user = to_id(user, "user")
    model = StoredModel.open(given)
    fields = {field: value for field, value in fields.items() if value or value == 0}
    record = SettingsStore(model.client, model.settings).read()
    is_preview = record and combined(record.values, PUBLISH.share_of(given).values) != record.values
    if is_preview:
        _remark("This is a preview under the given settings. The lists in Redis stay as they are.")
    if is_preview or fields:
        value = _ranked(model, user, name, market, fields)
    else:
        value = _published(model.settings, model.client, user, name, market)
    if titles is not False:
        value = _with_titles(model, value, is_demanded=bool(titles))
    click.echo(printable_json(value.decode(errors="replace")).encode())


def _ranked(model: StoredModel, user: str, name: str, market: str | None, fields: dict[str, Any]) -> bytes:
    # Imported here, as ranking needs numba and reading a key does not.
    from bpr_stream.commands.preview import preview_list
    from bpr_stream.lists.query_fields import to_query

    notes: list[str] = []
    names = fields.pop("fields", None)
    query = to_query("user", time.time(), user=user, list=name, **fields)
    value = preview_list(model, query, market, names, notes)
    for note in notes:
        _remark(note)
    return msgspec.json.encode(value)


def _published(settings: Settings, client: Client, user: str, name: str, market: str | None) -> bytes:

    keys = Keys(settings)
    found = ListStore(client, keys).read(user, name, market)
    if found is None:
        raise _no_list(settings, client, name)
    key, value = found
    rules = settings.lists.rules.get(name, settings.lists.main)
    if key == keys.trending_of(name) and market:
        _remark(f"There is no list for the market {market!r}, so this is the trending list of all markets.")
    elif key == keys.trending_of(name) and rules.match:
        _remark("This user has no list, so this is the trending list of all markets. --market chooses one.")
    return value


def _no_list(settings: Settings, client: Client, name: str) -> StoredModelError:

    prefix = settings.redis.prefix
    if not name:
        return StoredModelError(
            f"There are no lists under the prefix {prefix!r} yet. "
            "They appear after the first event, while `bpr-stream publish` or `run` is running."
        )
    names = list_names(client, Keys(settings))
    if name in names:
        return StoredModelError(
            f"The list {name!r} has nothing for this user, and no trending list. "
            f"`bpr-stream explain USER --list {name}` says why."
        )
    known = f"There are: {', '.join(filter(None, names))}." if any(names) else "Add it to lists.named."
    return StoredModelError(f"No reader has written a list {name!r} under the prefix {prefix!r}. {known}")


def _with_titles(model: StoredModel, value: bytes, is_demanded: bool) -> bytes:
    """The list with one more key, if any of its items has a title. No failure to find them costs the list."""

    try:
        published = msgspec.json.decode(value, type=PublishedList)
        checkpoints = model.named(published.model).shard(published.shard)
        titles = stored_titles(checkpoints, published.items, math.inf if is_demanded else _QUICK_TITLES_BYTES)
    except LargeCatalogueError as error:
        _remark(f"Titles are left out. {error} Add --titles to wait for that.")
    except (BprError, ValueError, *REDIS_ERRORS) as error:
        if is_demanded:
            _remark(f"Titles are left out. {error}")
    else:
        if titles:
            return msgspec.json.encode(msgspec.json.decode(value) | {"titles": titles})
    return value


def _remark(text: str) -> None:
    click.echo(printable(text), err=True)
