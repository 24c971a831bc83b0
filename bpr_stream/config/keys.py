"""Finds a setting's place in nested tables from its dotted key. It imports nothing, so that --help stays quick."""

from typing import Any

OPTIONS_KEYS = ("kafka.options.", "registry.options.")


def steps_of(key: str) -> list[str]:
    """The names that lead to a setting. Those of options and of event types may hold dots themselves."""
    return key.split(".", 2 if key.startswith((*OPTIONS_KEYS, "events.weights.")) else -1)


def assign(tables: dict[str, Any], key: str, value: Any) -> None:
    *path, name = steps_of(key)
    for step in path:
        if not isinstance(tables.get(step), dict):
            tables[step] = {}
        tables = tables[step]
    tables[name] = value
