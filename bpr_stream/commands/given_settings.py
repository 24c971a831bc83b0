"""Gathers the settings that a command is given: from flags, the environment and a TOML file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import tomlkit
from pydantic import SecretStr
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, Date, DateTime, Float, Integer, Item, Time

from bpr_stream.config.keys import OPTIONS_KEYS, steps_of
from bpr_stream.errors import SettingsError
from bpr_stream.settings import declared_type
from bpr_stream.store.config.given import Given

_VARIABLE = re.compile(r"BPR_([A-Za-z]+)__(.+)")


def gather(
    config: Path | None,
    environment: Mapping[str, str],
    assignments: Sequence[str],
    flags: Mapping[str, str | None],
) -> Given:
    """Check the settings, of which a flag beats the environment, which beats the file."""

    typed = [(key, typed_value(key, text)) for key, text in (*_variables(environment), *map(_split, assignments))]
    flagged = [(key, value) for key, value in flags.items() if value is not None]
    return Given.parse(_read_file(config) if config else {}, typed + flagged)


def typed_value(key: str, text: str) -> Any:
    """The value that this text gives the setting: as TOML, or else the text itself."""
    kinds = _declared_types(key)
    text_list = text.strip() if str in kinds and tuple in kinds else ""
    with suppress(TOMLKitError):
        item = tomlkit.parse(f"value = {text}").item("value")
        if text_list.startswith("[") and isinstance(item, Array):
            return [str(each).lower() if isinstance(each, bool) else each for each in _as_typed(key, item)]
        value = _as_typed(key, item)
        return value if str not in kinds or type(value) in kinds else text
    if text_list.startswith("[") and text_list.endswith("]"):  # a shell has taken the quotes off its words
        return [word.strip().strip("\"'") for word in text_list[1:-1].split(",") if word.strip()]
    return text


def _read_file(path: Path) -> dict[str, Any]:
    try:
        tables: dict[str, Any] = _as_typed("", tomlkit.parse(path.read_text("utf-8-sig")))
    except (OSError, ValueError, TOMLKitError) as error:
        raise SettingsError(f"Cannot read {path} as TOML in UTF-8: {error}") from None
    return tables


def _as_typed(key: str, item: Any) -> Any:
    """The plain value. Where a setting takes text, a number or a date stays as it was written: 1.10 is not 1.1.

    A client option that is a whole number, such as 1_000_000, stays a number.
    """
    if isinstance(item, Mapping):
        return {name: _as_typed(f"{key}.{name}" if key else name, each) for name, each in item.items()}
    if isinstance(item, list):
        return [_as_typed(key, each) for each in item]
    is_count = key.startswith(OPTIONS_KEYS) and isinstance(item, Integer)
    if isinstance(item, Integer | Float | Date | DateTime | Time) and str in _declared_types(key) and not is_count:
        return item.as_string()
    return item.unwrap() if isinstance(item, Item) else item


def _variables(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, text in environment.items():
        match = _VARIABLE.fullmatch(name)
        if match:
            key = f"{match[1]}.{match[2]}".lower().replace("__", ".")
            yield key.replace("_", ".") if key.startswith(OPTIONS_KEYS) else key, text


def _split(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not equals or "." not in key:
        shown = re.sub(r"(?s)([^\w.]).+", r"\1...", key)  # what follows a mistyped `=` may be a secret
        raise SettingsError(f"--set needs SECTION.KEY=VALUE, such as model.factors=32, not {shown!r}.")
    return key.strip(), text


def _declared_types(key: str) -> set[Any]:
    """The types that the setting may have or hold. There are none for an unknown one, which `Settings` refuses."""

    kind = declared_type(steps_of(key))
    return {str if each is SecretStr else each for each in _types_in(kind)}


def _types_in(kind: Any) -> Iterator[Any]:
    """Every type within an annotation. For a dict, that of its keys is left out."""
    origin = get_origin(kind)
    arguments = get_args(kind)
    yield origin or kind
    if origin is Literal:
        yield from map(type, arguments)
    else:
        for each in arguments[:1] if origin is Annotated else arguments[1:] if origin is dict else arguments:
            yield from _types_in(each)
