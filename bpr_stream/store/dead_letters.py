"""Rejected messages: those that wait for the next checkpoint, and those that are stored."""

import json
import re
from collections import deque
from collections.abc import Collection
from functools import partial
from urllib.parse import unquote_plus

import msgspec

from bpr_stream.errors import RejectedError, StoredModelError
from bpr_stream.records import Record
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.model_writer import DEAD_LETTERS, ModelWriter

_VALUE_BYTES = 1024
_NO_TEXT = "The text is not kept, as it may name an erased user."
_BINARY = re.compile(r"\\x[0-9a-f]{2}|[\x00-\x08]")
_JSON_ESCAPES = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+")

# ARGV holds pairs of a letter and what replaces it.
_REPLACE = """
for k = 1, #ARGV, 2 do
    local place = redis.call('LPOS', KEYS[1], ARGV[k])
    if place then redis.call('LSET', KEYS[1], place, ARGV[k + 1]) end
end
"""


class DeadLetter(msgspec.Struct, frozen=True):
    """A rejected message, and why it was rejected."""

    topic: str
    partition: int
    offset: int
    reason: str
    detail: str
    value: str  # the message's start, with bytes that are not UTF-8 as \xNN


class DeadLetters:
    """One shard's dead letters, as its trainer writes them."""

    def __init__(self, client: Client, keys: Keys) -> None:
        self._client = client
        self._keys = keys
        self._waiting: deque[DeadLetter] = deque(maxlen=DEAD_LETTERS)

    def add(self, record: Record, error: RejectedError, has_text: bool) -> None:
        value = (record.value or b"")[:_VALUE_BYTES].decode(errors="backslashreplace")
        letter = DeadLetter(record.topic, record.partition, record.offset, error.reason, str(error), value)
        self._waiting.append(letter if has_text else _blank(letter))

    def take(self) -> list[bytes]:
        return [msgspec.json.encode(self._waiting.popleft()) for _ in range(len(self._waiting))]

    def blank(self, user_ids: Collection[str] | None, writer: ModelWriter) -> None:
        """Take the text out of each letter that is not known to be free of these ids. With None, no letter is."""
        texts = None if user_ids is None else {_plain(text) for text in spellings_of(user_ids)}
        letters = [letter if _is_free(letter, texts) else _blank(letter) for letter in self._waiting]
        self._waiting = deque(letters, maxlen=DEAD_LETTERS)
        writer.defer(partial(self._blank_stored, texts))

    def _blank_stored(self, texts: Collection[str] | None) -> None:
        stored = read_dead_letters(self._client, self._keys)
        named = [letter for letter in stored if letter.detail != _NO_TEXT and not _is_free(letter, texts)]
        pairs = [msgspec.json.encode(each) for letter in named for each in (letter, _blank(letter))]
        if pairs:
            self._client.eval(_REPLACE, 1, self._keys.dead_letters, *pairs)


def spellings_of(user_ids: Collection[str]) -> set[str]:
    texts = {json.dumps(each, ensure_ascii=flag)[1:-1] for each in user_ids for flag in (True, False)}
    return {*user_ids, *texts, *(text.replace("/", "\\/") for text in texts)}


def _is_free(letter: DeadLetter, texts: Collection[str] | None) -> bool:
    """Only whole text can be searched. The id may come after the part that was kept, or be a number in Avro."""
    if texts is None or len(letter.value.encode()) >= _VALUE_BYTES or _BINARY.search(letter.value):
        return False
    searched = _plain(f"{letter.value}\n{letter.detail}")
    return not any(text in searched for text in texts)


def _plain(text: str) -> str:
    """In lower case, and without the escapes of JSON and of URLs, which producers apply in different ways."""
    text = _JSON_ESCAPES.sub(lambda found: _characters(found[0]), text)
    return unquote_plus(text).replace("+", " ").replace("\\", "").casefold()


def _characters(escapes: str) -> str:
    return bytes.fromhex(re.sub(r"\\+u", "", escapes)).decode("utf-16-be", errors="replace")


def _blank(letter: DeadLetter) -> DeadLetter:
    return msgspec.structs.replace(letter, detail=_NO_TEXT, value="")


def read_dead_letters(client: Client, keys: Keys, limit: int | None = None) -> list[DeadLetter]:
    """Newest first."""
    stored = client.lrange(keys.dead_letters, 0, limit - 1 if limit else -1)
    try:
        return [msgspec.json.decode(letter, type=DeadLetter) for letter in stored]
    except ValueError as error:
        raise StoredModelError(
            f"The key {keys.dead_letters} is damaged: {error}. Delete it; the model does not need it."
        ) from None
