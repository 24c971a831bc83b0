"""Checks what the server and the console need of the installation and the settings. It imports nothing of the extra."""

from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address

from bpr_stream.errors import BprError, SettingsError
from bpr_stream.settings import Settings


def has_extra() -> bool:
    return all(map(find_spec, ("fastapi", "httptools", "uvicorn")))


def check_requirements(settings: Settings) -> None:
    _check_extra("serve")
    if not (settings.serve.token or is_loopback(settings.serve.host)):
        raise SettingsError(
            f"serve.host is {settings.serve.host!r}, so other machines could ask for any user's list. Set serve.token, "
            "for example in BPR_SERVE__TOKEN, and send it as a bearer token."
        )


def check_console_requirements(settings: Settings) -> None:
    _check_extra("console")
    if not (settings.console.token or is_loopback(settings.console.host)):
        raise SettingsError(
            f"console.host is {settings.console.host!r}, so other machines could see shoppers' data and change the "
            "shop. Set console.token, for example in BPR_CONSOLE__TOKEN. The console then asks for it at a login page."
        )


def _check_extra(command: str) -> None:
    if not has_extra():
        raise BprError(f"`{command}` needs the extra `serve`: pip install 'bpr-stream[serve]'.")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
