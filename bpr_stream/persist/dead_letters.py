"""The rejected messages that checkpoints have stored, read back."""

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys


class DeadLetter(msgspec.Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    reason: str
    detail: str
    value: str  # the message's start, with bytes that are not UTF-8 as \xNN


def read_dead_letters(client: Client, keys: Keys, limit: int | None = None) -> list[DeadLetter]:
    """Newest first."""
    stored = client.lrange(keys.dead_letters, 0, limit - 1 if limit else -1)
    try:
        return [msgspec.json.decode(letter, type=DeadLetter) for letter in stored]
    except ValueError as error:
        raise StoredModelError(
            f"The key {keys.dead_letters} is damaged: {error}. Delete it; the model does not need it."
        ) from None
