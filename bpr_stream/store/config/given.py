"""Describes the settings that one process was given, as opposed to those that it inherits."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from bpr_stream.config.keys import assign, steps_of
from bpr_stream.settings import Settings
from bpr_stream.store.config.values import (
    Values,
    flattened,
    is_stored,
    is_under,
    nested,
    stored_values,
    value_at,
    with_values,
)


@dataclass(frozen=True, slots=True)
class Given:
    """A process's own settings. Each of `values` replaces the stored one at the key by which the user wrote it.

    So `--set lists.where.brand=x` adds a condition to the stored ones, and `--set lists.where={}` removes them all.
    """

    settings: Settings  # with defaults for all that was not given
    values: Values  # only those of a kind that is stored
    file_sections: frozenset[str] = frozenset()

    @classmethod
    def of(cls, settings: "Settings | Self") -> Self:
        return cls(settings, stored_values(settings)) if isinstance(settings, Settings) else settings

    @classmethod
    def parse(cls, file: dict[str, Any], assignments: Sequence[tuple[str, Any]] = ()) -> Self:
        """Check a file's tables with these assignments on top."""
        tables = copy.deepcopy(file)
        for key, value in assignments:
            assign(tables, key, value)
        settings = Settings.parse(tables)
        checked = nested(stored_values(settings))
        file_tables = {section: table for section, table in file.items() if isinstance(table, dict)}
        keys = [key for key in (*flattened(file_tables), *dict(assignments)) if is_stored(key)]
        outermost = [key for key in keys if not is_under(key, set(keys) - {key})]
        values = dict(_nearest_value(checked, key) for key in outermost)
        return cls(settings, values, frozenset(file))

    @property
    def names_a_model(self) -> bool:
        return self.settings.is_explicit("model.name")

    def for_model(self, name: str) -> Self:
        return replace(self, settings=self.settings.replace({"model.name": name}))

    def only(self, is_kept: Callable[[str], bool]) -> Self:
        return replace(self, values={key: value for key, value in self.values.items() if is_kept(key)})

    def over(self, stored: Values) -> Settings:
        """The stored settings, with these in their place wherever both have a value."""
        return with_values(self.settings, stored, self.values)


def _nearest_value(tables: dict[str, Any], key: str) -> tuple[str, Any]:
    """The key with its checked value. Checking drops an empty table of named lists, and joins a weight's name."""
    steps = steps_of(key)
    try:
        return key, value_at(tables, steps)
    except (KeyError, TypeError):
        return _nearest_value(tables, ".".join(steps[:-1])) if len(steps) > 2 else (key, {})
