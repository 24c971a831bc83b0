"""Defines what a screen's handler takes and returns, and renders the pages."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment
from markupsafe import Markup, escape
from starlette.datastructures import QueryParams

from bpr_stream.commands.tables import ago
from bpr_stream.errors import InputError
from bpr_stream.text.counts import counted
from bpr_stream.text.pages import environment_of
from bpr_stream.text.safe import printable

Fields = QueryParams  # those of the address and, for a form that is posted, of the body

# What a page says after a change. The address carries only the key, so no link can put its own words on a page.
NOTICES = {
    "hidden": "It is hidden, and is leaving every list.",
    "shown": "It may be listed again.",
    "sent": "The change is in Kafka, but the trainer has not applied it yet. It will once it runs and has caught up.",
    "erased": "They are erased from every model and list.",
    "stored": "The campaign is saved. If it is live, it reaches the trending lists in seconds, and then all others.",
    "ended": "The campaign has ended.",
    "deleted": "The campaign is deleted.",
    "undone": "The last change to the campaigns is undone.",
    "started": "The experiment has started. Each shopper joins it at their next event.",
    "stopped": "The experiment has stopped. Its figures stay.",
}


class Page(NamedTuple):
    """A template's name, with its variables."""

    name: str
    variables: Mapping[str, object]
    status: int = 200


class Redirect(NamedTuple):
    """Where the browser goes next."""

    to: str


def link(path: str, /, **fields: object) -> str:
    """An address in the console. A shop's text is always a field of the query, and never a part of the path."""
    query = urlencode({name: value for name, value in fields.items() if value not in (None, "")}, doseq=True)
    return f"{path}?{query}" if query else path


def whole_number(fields: Fields, name: str, default: int) -> int:
    text = fields.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"The address has {name}={text!r:.60}, which is no whole number.")
    return int(text)


def message(title: str, text: str, status: int, is_waiting: bool = False) -> Page:
    """A page that says only why there is nothing else to show. One that is waiting loads again by itself."""
    return Page("message", {"heading": title, "text": text, "is_waiting": is_waiting}, status)


def render(page: Page, **frame: object) -> str:
    return _environment().get_template(f"templates/{page.name}.html.jinja").render(page.variables, **frame)


@cache
def _environment() -> Environment:
    environment = environment_of(__package__)
    environment.globals |= {"link": link, "counted": counted}
    # Other text shows an unprintable character as an escape. `exact` is for a value that must come back as it is.
    environment.filters |= {"ago": ago, "moment": _moment, "exact": escape, "with_code": _with_code}
    return environment


def _with_code(text: str) -> Markup:
    """The commands' messages put names of commands between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _moment(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"
