"""Looks up the `events` paths in decoded messages, with one row for each item that a message names.

A path is names joined by dots. `[*]` goes through an array, `[0]` takes one element, and `["a.b"]` quotes a name.
"""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.config.placeholders import Placeholders
from bpr_stream.errors import SettingsError
from bpr_stream.records import Longs

Column = list[Any]
Steps = tuple[Any, ...]  # names and positions
Scope = tuple[Steps, ...]  # the steps to each array on a path, starting from an element of the array before

_STEP = re.compile(r'(?:^|(?<=.)\.)([^.\[]+)|\["([^"]*)"\]|(?<=.)\[(\*|[0-9]{1,9})\]', re.DOTALL)
_SETTINGS = {"market": "`match` under lists", "refund": "events.value", "sale_id": "events.id"}  # by role
_ID_ROLES = ("user", "item", "id", "sale_id", "list")


class Path(NamedTuple):
    """A parsed path, such as `items[*].id`."""

    scope: Scope
    steps: Steps

    @property
    def route(self) -> Steps:
        """The steps from the message to the first of the path's values."""
        return (*(step for steps in self.scope for step in (*steps, 0)), *self.steps)


def parse(text: str, key: str) -> Path:
    matches = list(_STEP.finditer(text))
    if not text or "".join(match[0] for match in matches) != text:
        raise SettingsError(
            f'{key} has {text!r}, which is not a path. Write it like a.b, products[*].id, items[0].id or a["b.c"].'
        )
    parts: list[Steps] = [()]
    for name, quoted, position in (match.groups() for match in matches):
        if position == "*":
            parts.append(())
        else:
            parts[-1] += (int(position) if position else name or quoted,)
    return Path(tuple(parts[:-1]), parts[-1])


def follow(nodes: Column, steps: Steps) -> Column:
    """What each node has at the end of these steps, or None."""
    for step in steps:
        if type(step) is int:
            nodes = [node[step] if type(node) is list and step < len(node) else None for node in nodes]
        else:
            try:
                nodes = list(map(dict.get, nodes, repeat(step)))
            except TypeError:
                nodes = [node.get(step) if type(node) is dict else None for node in nodes]
    return nodes


def first(rows: Column, routes: Sequence[Steps]) -> Column:
    """For each row, the first value along one of the routes that is neither null nor empty text; else None."""
    if not routes:
        return [None] * len(rows)
    values = follow(rows, routes[0])
    if not all(values):
        holes = [index for index, value in enumerate(values) if value is None or value == ""]
        for index, value in zip(holes, first([rows[index] for index in holes], routes[1:]), strict=True):
            values[index] = value
    return values


def first_id(rows: Column, routes: Sequence[Steps], placeholders: Placeholders) -> Column:
    """As `first`, but a placeholder counts only where no route has a real id."""
    values = first(rows, routes)
    if len(routes) > 1 and placeholders.among(values):
        indices = [index for index, value in enumerate(values) if value in placeholders]
        later = first_id([rows[index] for index in indices], routes[1:], placeholders)
        for index, value in zip(indices, later, strict=True):
            if value is not None and value not in placeholders:
                values[index] = value
    return values


class Paths:
    """The paths of every role. The item's decide a message's rows; others in the same array read the same element."""

    def __init__(
        self, texts: Mapping[str, Sequence[str]], placeholders: Placeholders, optional: Container[str] = ()
    ) -> None:
        """An `optional` role's path is left out if it does not go with the item's, as a preset's may not."""
        self._placeholders = placeholders
        keys = {role: _SETTINGS.get(role, f"events.{role}") for role in texts}
        paths = {role: [parse(text, keys[role]) for text in each] for role, each in texts.items()}
        self.every = [path for each in paths.values() for path in each]
        self._items = paths["item"]
        scopes = {path.scope[:depth] for path in self._items for depth in range(len(path.scope) + 1)}
        for role, each in paths.items():
            stray = [text for text, path in zip(texts[role], each, strict=True) if path.scope not in scopes]
            if stray and role not in optional:
                raise SettingsError(
                    f"{keys[role]} has {stray[0]!r}, but events.item does not go through that array, so an event "
                    "would have several values. Write [0] in place of [*] to take the first."
                )
        # With no arrays a row is its message. With them, it maps each scope to the element that it stands for.
        self._has_arrays = len(scopes) > 1
        self._routes = {
            role: [
                (path.scope, *path.steps) if self._has_arrays else path.steps for path in each if path.scope in scopes
            ]
            for role, each in paths.items()
        }

    def rows(self, messages: Column) -> tuple[Longs, Column]:
        """Which message each row is from, and the rows. A message with no item has one row all the same."""
        owners = np.arange(len(messages))
        if not self._has_arrays:
            return owners, messages
        roots = [{(): message} for message in messages]
        pending = self._with_no_plain_item(messages)
        groups: dict[int, Column] = {}  # the rows of the messages that have others than their root
        named: set[int] = set()  # messages with an item, even a placeholder
        for path in self._items:
            if not pending:
                break
            indices, rows = _open([roots[index] for index in pending], pending, path.scope)
            values = first(rows, [(path.scope, *path.steps)])
            held = [(index, value) for index, value in zip(indices, values, strict=True) if value is not None]
            real = {index for index, value in held if value not in self._placeholders}
            found = {index: list[Any]() for index, _ in held if index in real or index not in named}
            named.update(found)
            for index, row, item in zip(indices, rows, self.values("item", rows), strict=True):
                if index in found and item is not None:
                    found[index].append(row)
                    groups[index] = found[index]
            pending = [index for index in pending if index not in real]
        if not groups:
            return owners, roots
        counts = np.ones(len(messages), np.int64)
        counts[list(groups)] = list(map(len, groups.values()))
        rows = []
        start = 0
        for index in sorted(groups):
            rows += roots[start:index]
            rows += groups[index]
            start = index + 1
        return owners.repeat(counts), rows + roots[start:]

    def _with_no_plain_item(self, messages: Column) -> list[int]:
        """The messages that may need more than one row. Most have a real id at a first path that has no array."""
        path = self._items[0]
        items = [None] * len(messages) if path.scope else follow(messages, path.steps)
        is_plain = not self._placeholders.among(list(filter(None, items)))
        return [index for index, item in enumerate(items) if not (item and is_plain)]

    def values_once(self, role: str, rows: Column, ignored: Container[int]) -> Column:
        """As `values`, but what several rows share, such as an order's total, goes only to the first of them.

        A row whose position is `ignored` may take such a value, but gives none of its own.
        """
        if not self._has_arrays:
            return [None if index in ignored else value for index, value in enumerate(self.values(role, rows))]
        values = [None] * len(rows)
        given = set[int]()
        for route in self._routes[role]:
            for index, value in enumerate(first(rows, [route])):
                if value is None or (index in ignored and route[0] == max(rows[index], key=len)):
                    continue
                if given.isdisjoint(map(id, rows[index].values())):
                    values[index] = value
                    given.add(id(rows[index][route[0]]))
        return values

    def has_any(self, role: str, rows: Column) -> bool:
        """Whether any row has a value. It is much quicker than `values`."""
        return any(follow(rows, route).count(None) < len(rows) for route in self._routes[role])

    def values(self, role: str, rows: Column) -> Column:
        if role in _ID_ROLES:
            return first_id(rows, self._routes[role], self._placeholders)
        return first(rows, self._routes[role])


def _open(rows: Column, indices: list[int], scope: Scope) -> tuple[list[int], Column]:
    """A row for each element of the scope's innermost array, with the index of the row that it came from."""
    for depth, steps in enumerate(scope):
        arrays = [array if type(array) is list else () for array in follow(rows, (scope[:depth], *steps))]
        indices = [index for index, array in zip(indices, arrays, strict=True) for _ in array]
        rows = [row | {scope[: depth + 1]: each} for row, array in zip(rows, arrays, strict=True) for each in array]
    return indices, rows
