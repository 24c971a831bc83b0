"""Decodes records that name a schema in a schema registry. Needs the `registry` extra.

A record is rejected only if the registry answers that it has no such schema. Any other failure of the registry is a
RegistryError.
"""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from bpr_stream.errors import RegistryError, RejectedError, SettingsError
from bpr_stream.events.avro import avro_reader
from bpr_stream.events.decoding import decode
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from bpr_stream.text.safe import without_secrets

Reader = Callable[[bytes], Any]

_VALUE_HEADER = "__value_schema_id"
_KEY_HEADER = "__key_schema_id"
_ID_BYTES = {b"\0": 5, b"\1": 17}  # by the first byte: a number follows, or a GUID
_NO_SUCH_SCHEMA = 40403
# How long to remember that the registry lacks a schema. For a record that is newer than our request, the schema may
# have been registered since; for an older record it cannot have been.
_UNKNOWN_SECONDS = {"newer": 1.0, "older": 60.0}
_MOST_UNKNOWN = 10_000
_DEFAULTS = {"timeout": 2, "max.retries": 0}  # the trainer retries, and keeps up its heartbeat meanwhile
_NUMERIC = re.compile(r"timeout|max\.retries|retries\..*|cache\..*")


class Registry:
    """Fetches each schema once, and decodes the records that name it."""

    def __init__(self, settings: Settings, keeps_decimals: bool = False) -> None:
        self._keeps_decimals = keeps_decimals
        url = settings.registry.url.get_secret_value()
        self._address = re.sub("^https?://", "", url.rpartition("@")[2])
        self._options = {key: value.get_secret_value() for key, value in settings.registry.options.items()}
        self._secrets = self._options | {"secret url": url.rpartition("@")[0].partition("//")[2]}
        self._readers: dict[bytes, Reader] = {}
        self._unknown: dict[bytes, tuple[float, str]] = {}  # when the registry said so, and the rejection's detail
        if not all(re.match(r"\s*https?://.", each) for each in url.split(",")):
            raise SettingsError("registry.url must begin with http:// or https://.")
        try:
            numbers = {key: float(text) for key, text in self._options.items() if _NUMERIC.fullmatch(key)}
            self._client = SchemaRegistryClient(_DEFAULTS | self._options | numbers | {"url": url})
        except (ValueError, TypeError, OSError) as error:
            raise SettingsError(f"registry.options: {without_secrets(str(error), self._secrets)}") from None

    def decode(self, record: Record) -> Any:
        """The schema's id is in a header or ahead of the value. A value with neither is plain JSON."""
        value = record.value
        if value is None:
            return None
        reader, value = self._reader_of(record, value, _VALUE_HEADER)
        message = (reader or decode)(value)
        if type(message) is not dict:
            raise RejectedError("not_an_object", "The message is Avro, but not a record.")
        return message

    def decode_key(self, record: Record) -> Any:
        """It may be of any type. None if it names no schema."""
        reader, key = self._reader_of(record, record.key or b"", _KEY_HEADER)
        return reader and (decode(b'{"key": %b}' % key)["key"] if reader is decode else reader(key))

    def _reader_of(self, record: Record, value: bytes, header: str) -> tuple[Reader | None, bytes]:
        """The reader for the schema that is named, if any is, and the bytes to give it."""
        name = record.headers and dict(record.headers).get(header)
        if not name:
            size = _ID_BYTES.get(value[:1])
            if not size:
                return None, value
            name = value[:size]
            value = value[size:]
        if name not in self._readers:
            self._readers[name] = self._reader_unless_unknown(name, record.time_ms / 1000)
        return self._readers[name], value

    def _reader_unless_unknown(self, name: bytes, record_time: float) -> Reader:
        if len(name) != _ID_BYTES.get(name[:1]):
            raise RejectedError("unknown_schema", f"The message's schema id is malformed: {name!r:.80}.")
        asked_at, detail = self._unknown.get(name, (0.0, ""))
        if 0 <= time.time() - asked_at < _UNKNOWN_SECONDS["newer" if record_time > asked_at else "older"]:
            raise RejectedError("unknown_schema", detail)
        try:
            return self._reader(name)
        except RejectedError as error:
            if len(self._unknown) >= _MOST_UNKNOWN:
                self._unknown.clear()
            self._unknown[name] = time.time(), str(error)
            raise

    def _reader(self, name: bytes) -> Reader:
        key = str(UUID(bytes=name[1:])) if name[0] else int.from_bytes(name[1:])
        try:
            schema = self._client.get_schema_by_guid(key) if isinstance(key, str) else self._client.get_schema(key)
            if schema.schema_str is None:
                raise ValueError("its answer holds no schema")
            texts = self._with_references(schema, set()) if schema.schema_type == "AVRO" else []
        except Exception as error:  # the client passes on whatever HTTP, TLS, OAuth or a malformed answer raises
            self._client.clear_caches()  # type: ignore[no-untyped-call]  # it caches malformed answers too
            raise self._failure(key, error) from None
        try:
            if schema.schema_type not in ("AVRO", "JSON"):
                raise ValueError(f"it is {schema.schema_type}, not AVRO or JSON")
            return avro_reader(texts, self._keeps_decimals) if texts else decode
        except ValueError as error:
            return partial(_refuse, f"The message's schema, {key}, cannot be used: {error!s:.200}.")

    def _with_references(self, schema: Schema, seen: set[tuple[Any, Any]]) -> list[str]:
        """The texts of the schemas that this one refers to, followed by its own."""
        texts: list[str] = []
        for reference in schema.references or ():
            version: Any = reference.subject, reference.version
            if version not in seen:
                seen.add(version)
                texts += self._with_references(self._client.get_version(version[0], version[1], True).schema, seen)
        return [*texts, str(schema.schema_str)]

    def _failure(self, key: int | str, error: Exception) -> RejectedError | RegistryError:
        registry = f"The schema registry at {self._address}"
        if isinstance(error, SchemaRegistryError):
            if error.error_code == _NO_SUCH_SCHEMA:
                return RejectedError("unknown_schema", f"{registry} has no schema {key}.")
            if error.http_status_code in (401, 403):
                return RegistryError(
                    f"{registry} refused the login, or access to the schema {key} (HTTP {error.http_status_code}). "
                    "Check registry.url and registry.options."
                )
        cause = without_secrets(str(error) or type(error).__name__, self._secrets)
        return RegistryError(f"{registry} does not give the schema {key}: {cause:.200}.")


def _refuse(detail: str, value: bytes) -> dict[str, Any]:
    raise RejectedError("bad_schema", detail)
