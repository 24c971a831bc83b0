"""Makes text safe to show: masks secrets in error messages, and escapes control characters.

A library's error may repeat its options or the command line. Text from events was written by anyone who can produce
to the topic, so it must not be able to control a terminal.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

_SECRET_KEY = re.compile(r"password|secret|key(?!.*location)|jaas|config|token$|user\.info|proxy")
_LOGIN = re.compile(r"(?<=://).+@|:(?!//).+@(?=[^@]+:\d+)", re.DOTALL)  # in a URL, or before HOST:PORT
_ASSIGNMENT = re.compile(r"(?<![\w.])([\w.]+)=(?=(.+))", re.DOTALL)
_SECRET_NAME = re.compile(r"\.(password|secret|token|user\.info)=?$")  # its value follows a space, in place of `=`


def without_secrets(text: str, options: Mapping[str, str]) -> str:
    for key, value in options.items():
        if value and _SECRET_KEY.search(key):
            text = text.replace(value, "***")
    return text


def without_typed_secrets(text: str, arguments: Sequence[str]) -> str:
    """Mask the command line's secrets, as typed or as `repr` gives them. After a typo, any error may quote one."""
    for secret, masked in _typed_secrets(arguments):
        for form in secret, repr(secret)[1:-1], repr(f'"{secret}')[2:-1]:
            text = text.replace(form, masked)
    return text


def _typed_secrets(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each secret and its mask, with the characters around it so that a short password masks no other word."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        pairs = [pair for pair in _ASSIGNMENT.finditer(argument) if _SECRET_KEY.search(pair[1].lower())]
        login = _LOGIN.search(argument)
        if login:
            if any(login.start() < pair.start() < login.end() for pair in pairs):  # the `@` may be in an option's value
                yield argument[login.start() :], "***"
            yield login[0], "***@"
        for pair in pairs:
            yield f"{pair[1]}={pair[2]}", f"{pair[1]}=***"
        if argument and _SECRET_NAME.search(before):
            yield from ((f"{start}{argument}", f"{start}***") for start in " ('\"")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def printable_json(text: str) -> str:
    """The same JSON value, with control and text-direction characters escaped. Line breaks stay."""
    return "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)
