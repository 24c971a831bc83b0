"""Decides which requests the console may answer: by their host, the site that they come from, and the login."""

import hmac
import re
import time
from collections import deque
from contextlib import suppress
from ipaddress import ip_address

from fastapi import Request, Response

from bpr_stream.services.server.requirements import is_loopback
from bpr_stream.settings import ConsoleSettings

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src http: https:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # an address may name a shopper, and a picture's host must not learn it
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

SESSION_SECONDS = 12 * 3600
_COOKIE = "bpr_console"
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::\d{1,5})?")
_MOST_FAILURES = 10  # of logins, within this many seconds:
_FAILURE_SECONDS = 10


def refusal(request: Request, settings: ConsoleSettings) -> str | None:
    """Why the request must get no answer, whoever is logged in."""
    headers = request.headers
    host = headers.get("host", "").lower()
    if not _is_own(host, settings):
        return "The console does not answer under this name. If the name is yours, add it to console.allowed_hosts."
    site = headers.get("sec-fetch-site")  # a browser sends it to loopback and over HTTPS
    if request.method == "GET":
        is_allowed = site in (None, "none", "same-origin") or headers.get("sec-fetch-dest") == "document"
    elif site:
        is_allowed = site == "same-origin"
    else:
        is_allowed = headers.get("origin", "").lower() in (f"http://{host}", f"https://{host}")
    return None if is_allowed else "This request did not come from the console's own pages, so nothing was done."


def _is_own(host: str, settings: ConsoleSettings) -> bool:
    """Any site can point a name of its own at this machine, but it cannot do so with an address."""
    found = _HOST.fullmatch(host)
    if not found:
        return False
    name = found["ipv6"] or found["name"]
    if is_loopback(name) or name in map(str.lower, (settings.host, *settings.allowed_hosts)):
        return True
    with suppress(ValueError):
        ip_address(name)
        return not is_loopback(settings.host)
    return False


class Logins:
    """A session is a cookie with its end, signed with the token. So it outlasts a restart, but not a new token."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._failed_at = deque[float](maxlen=_MOST_FAILURES)

    @property
    def is_needed(self) -> bool:
        return bool(self._token)

    @property
    def is_paused(self) -> bool:
        """After many wrong tokens, none is tried for some seconds."""
        return len(self._failed_at) == _MOST_FAILURES and time.monotonic() < self._failed_at[0] + _FAILURE_SECONDS

    def admits(self, request: Request) -> bool:
        end, _, signature = request.cookies.get(_COOKIE, "").partition(".")
        is_signed = hmac.compare_digest(signature.encode(), self._signature(end).encode())
        return not self.is_needed or (is_signed and time.time() < int(end))

    def is_right(self, token: str) -> bool:
        is_right = hmac.compare_digest(token.strip().encode(), self._token)
        if not is_right:
            self._failed_at.append(time.monotonic())
        return is_right

    def begin(self, request: Request, response: Response) -> None:
        end = str(int(time.time()) + SESSION_SECONDS)
        is_https = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_COOKIE, f"{end}.{self._signature(end)}", SESSION_SECONDS, secure=is_https, httponly=True)

    def end(self, response: Response) -> None:
        response.delete_cookie(_COOKIE)

    def _signature(self, end: str) -> str:
        return hmac.new(self._token, f"console session until {end}".encode(), "sha256").hexdigest()
