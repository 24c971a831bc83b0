"""The `recommend` command prints the list that an application would read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from bpr_stream.cli.options import with_settings
from bpr_stream.errors import StoredModelError
from bpr_stream.safe_text import printable_json

if TYPE_CHECKING:
    from bpr_stream.settings import Settings


@click.command()
@click.argument("user")
@with_settings("redis", "prefix")
def recommend(settings: Settings, user: str) -> None:
    """Print the list that an application would read for USER: their own, else the trending one."""
    from bpr_stream.events.values import to_id
    from bpr_stream.persist.connection import connect
    from bpr_stream.persist.keys import Keys
    from bpr_stream.persist.lists import ListStore

    value = ListStore(connect(settings), Keys(settings)).read(to_id(user, "user"))
    if value is None:
        raise StoredModelError(
            f"There are no lists under the prefix {settings.redis.prefix!r} yet. "
            "They appear after the first event, while `bpr-stream publish` or `run` is running."
        )
    click.echo(printable_json(value.decode(errors="replace")).encode())
