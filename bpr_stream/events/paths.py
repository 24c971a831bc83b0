"""Decoded messages in; a row for each item that they name, and the rows' values at the `events` paths, out.

A path is names joined by dots. `[*]` goes through an array, `[0]` takes one element, and `["a.b"]` quotes a name.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.errors import SettingsError
from bpr_stream.events.values import is_placeholder
from bpr_stream.records import Longs

Column = list[Any]
Steps = tuple[Any, ...]  # names and positions
Scope = tuple[Steps, ...]  # the way to each array that a path goes through, from an element of the one before

_STEP = re.compile(r'(?:^|(?<=.)\.)([^.\[]+)|\["([^"]*)"\]|(?<=.)\[(\*|[0-9]{1,9})\]', re.DOTALL)


class Path(NamedTuple):
    scope: Scope
    steps: Steps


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
        holes = [place for place, value in enumerate(values) if value is None or value == ""]
        for place, value in zip(holes, first([rows[place] for place in holes], routes[1:]), strict=True):
            values[place] = value
    return values


def first_id(rows: Column, routes: Sequence[Steps]) -> Column:
    """As `first`, but a placeholder counts only where no route has a real id."""
    values = first(rows, routes)
    if len(routes) > 1 and (places := list(compress(count(), map(is_placeholder, values)))):
        for place, value in zip(places, first_id([rows[place] for place in places], routes[1:]), strict=True):
            if value is not None and not is_placeholder(value):
                values[place] = value
    return values


class Paths:
    """The item's paths decide a message's rows. Other roles may go through the same arrays, and then keep in step."""

    def __init__(self, texts: Mapping[str, Sequence[str]]) -> None:
        paths = {role: [parse(text, f"events.{role}") for text in each] for role, each in texts.items()}
        self._items = paths["item"]
        scopes = {path.scope[:depth] for path in self._items for depth in range(len(path.scope) + 1)}
        for role, each in paths.items():
            if stray := [text for text, path in zip(texts[role], each, strict=True) if path.scope not in scopes]:
                raise SettingsError(
                    f"events.{role} has {stray[0]!r}, but events.item does not go through that array, so an event "
                    "would have several values. Write [0] in place of [*] to take the first."
                )
        # With no arrays a row is its message. With them, it maps each scope to the element that it stands for.
        self._has_arrays = len(scopes) > 1
        self._routes = {
            role: [(path.scope, *path.steps) if self._has_arrays else path.steps for path in each]
            for role, each in paths.items()
        }

    def rows(self, messages: Column) -> tuple[Longs, Column]:
        """Which message each row is from, and the rows. A message with no item has one row all the same."""
        owners = np.arange(len(messages))
        if not self._has_arrays:
            return owners, messages
        roots = [{(): message} for message in messages]
        groups, pending = [[root] for root in roots], owners.tolist()
        named: set[int] = set()  # messages with an item, be it a placeholder
        for path in self._items:
            places, rows = _open([roots[place] for place in pending], pending, path.scope)
            values = first(rows, [(path.scope, *path.steps)])
            held = [(place, value) for place, value in zip(places, values, strict=True) if value is not None]
            real = {place for place, value in held if not is_placeholder(value)}
            found = {place: list[Any]() for place, _ in held if place in real or place not in named}
            named.update(found)
            for place, row, item in zip(places, rows, self.values("item", rows), strict=True):
                if place in found and item is not None:
                    found[place].append(row)
                    groups[place] = found[place]
            pending = [place for place in pending if place not in real]
        return owners.repeat(list(map(len, groups))), [row for group in groups for row in group]

    def values(self, role: str, rows: Column) -> Column:
        return (first_id if role in ("user", "item") else first)(rows, self._routes[role])


def _open(rows: Column, places: list[int], scope: Scope) -> tuple[list[int], Column]:
    """A row for each element of the scope's innermost array, with the place of the row that it came from."""
    for depth, steps in enumerate(scope):
        arrays = [array if type(array) is list else () for array in follow(rows, (scope[:depth], *steps))]
        places = [place for place, array in zip(places, arrays, strict=True) for _ in array]
        rows = [row | {scope[: depth + 1]: each} for row, array in zip(rows, arrays, strict=True) for each in array]
    return places, rows
