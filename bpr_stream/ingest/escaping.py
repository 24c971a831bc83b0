"""Makes text from events safe to show. Anyone who can produce to the topic wrote it, so it must not steer a display."""

import json


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def printable_json(text: str) -> str:
    """The same JSON value, in which controls and marks that reorder text are escapes. Line breaks stay."""
    return "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)
