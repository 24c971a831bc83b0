"""Every write of a trainer, in order: feed entries, pages, the move of the head, and deletions.

Writes wait in an outbox until `flush`. Each is one script that checks the owner's token and the sequence number,
so after any error the same write can be sent again: if the first try did land, the second changes nothing.
A script answers 'ok', 'displaced' or 'rewound'.

A full Redis refuses a script only at its first write, and only if that may take memory. So each is all or nothing,
and those that begin by deleting run even then.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace
from redis import OutOfMemoryError

from bpr_stream.records import Arrays
from bpr_stream.store.checkpoint import Checkpoints, Head, batches_of
from bpr_stream.store.codec import pack
from bpr_stream.store.connection import Client
from bpr_stream.store.formats import newest_format
from bpr_stream.store.keys import Keys
from bpr_stream.store.layers import LayerStore
from bpr_stream.store.manifest import FACTORS, Layer, Manifest
from bpr_stream.store.model_index import add_to_index
from bpr_stream.store.ownership import LUA_FENCE, Ownership
from bpr_stream.store.scripts import LUA_NOW
from bpr_stream.store.vitals import VITALS

DEAD_LETTERS = 1000
_MOST_LAYERS = 256
_KEPT_ENTRIES = 64
_DELETED_PAGES = 32  # at a time. Redis serves nobody while it frees them, which takes a tenth of a millisecond each.

# KEYS: head, feed, pages. ARGV: token, then the sequence that the writer has reached.
_GUARD = f"""{LUA_NOW}{LUA_FENCE}
if sequence < tonumber(ARGV[2]) then return 'rewound' end
if sequence > tonumber(ARGV[2]) then return 'ok' end
local following = string.format('%d', sequence + 1)
"""

# The feed past the checkpoint is void: its events will be learned again. The new entry wakes the reader.
# ARGV[3] is the owner to replace, and ARGV[5] the seconds that loading may take, with no heartbeat.
_CLAIM = f"""{LUA_NOW}
local head = redis.call('HMGET', KEYS[1], 'owner', 'sequence', 'manifest')
if head[1] == ARGV[1] then return 'ok' end
if (head[1] or '') ~= ARGV[3] or (head[3] and ARGV[4] == 'new') then return 'displaced' end
local following = string.format('%d', tonumber(head[2] or 0) + 1)
redis.call('UNLINK', KEYS[2])
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1])
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'sequence', following, 'position', following)
redis.call('HSET', KEYS[1], 'heartbeat', now + tonumber(ARGV[5]))
return 'ok'
"""

_HEARTBEAT = f"{_GUARD}redis.call('HSET', KEYS[1], 'heartbeat', now, '{VITALS}', ARGV[3]) return 'ok'"

_APPEND = f"""{_GUARD}
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1], 'arrays', ARGV[3], 'format', ARGV[4])
redis.call('HSET', KEYS[1], 'sequence', following, 'heartbeat', now)
return 'ok'
"""

_PUT_PAGE = f"""{_GUARD}
redis.call('SET', KEYS[4], ARGV[3])
redis.call('SADD', KEYS[3], KEYS[4])
redis.call('HSET', KEYS[1], 'heartbeat', now)
return 'ok'
"""

# For factors, which readers take in as they come. ARGV[4] is the format.
_ANNOUNCE_PAGE = f"""{_GUARD}
redis.call('SET', KEYS[4], ARGV[3])
redis.call('SADD', KEYS[3], KEYS[4])
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1], 'page', KEYS[4], 'format', ARGV[4])
redis.call('HSET', KEYS[1], 'sequence', following, 'heartbeat', now)
return 'ok'
"""

# KEYS[5] and the rest are new pages, which a failover may have lost.
_FIND_PAGES = f"""{_GUARD}
for k = 5, #KEYS do
    if redis.call('EXISTS', KEYS[k]) == 0 then return 'rewound' end
end
"""
_CHECK_PAGES = _FIND_PAGES + "return 'ok'"

# KEYS[4] is the dead letters, and the rest are the newest pages. A failover that loses others loses those too.
# ARGV[5], unless it is 0, asks for a purge. The feed is then made anew, as a Stream that is only trimmed keeps some of
# the trimmed bytes. The latest entries from that sequence on are kept, for a reader that is a little behind.
# ARGV[6] is the format, and after it come new dead letters.
_COMMIT = f"""{_FIND_PAGES}
if ARGV[5] ~= '0' then
    local kept = redis.call('XREVRANGE', KEYS[2], '+', ARGV[5], 'COUNT', {_KEPT_ENTRIES})
    redis.call('UNLINK', KEYS[2])
    for k = #kept, 1, -1 do redis.call('XADD', KEYS[2], kept[k][1], unpack(kept[k][2])) end
    redis.call('HSET', KEYS[1], 'purging', 1)
end
for k = 7, #ARGV do redis.call('LPUSH', KEYS[4], ARGV[k]) end
redis.call('LTRIM', KEYS[4], 0, {DEAD_LETTERS - 1})
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1], 'layer', ARGV[4], 'format', ARGV[6])
redis.call('HSET', KEYS[1], 'sequence', following, 'position', following, 'manifest', ARGV[3], 'heartbeat', now)
return 'ok'
"""

# KEYS[4] and the rest are pages to delete. ARGV[3] is the first entry of the feed to keep, and ARGV[4] how many
# more pages wait.
_PRUNE = f"""{_GUARD}
for k = 4, #KEYS do
    redis.call('UNLINK', KEYS[k])
    redis.call('SREM', KEYS[3], KEYS[k])
end
redis.call('XTRIM', KEYS[2], 'MINID', ARGV[3])
if ARGV[4] == '0' then redis.call('HDEL', KEYS[1], 'purging') end
redis.call('HSET', KEYS[1], 'heartbeat', now)
return 'ok'
"""


class _Deferred(partial[None]):
    """A write outside the checkpoint."""


class ModelWriter:
    """Writes one shard's feed and checkpoints, for as long as it owns the head."""

    def __init__(self, client: Client, keys: Keys) -> None:
        self._client = client
        self._keys = keys
        self._checkpoints = Checkpoints(client, keys)
        self._ownership = Ownership(client, keys.head)
        self._earlier_tokens: set[str] = set()
        self._outbox: deque[Callable[[], None]] = deque()
        self._sequence = 0
        self._position = 0
        self._layers: list[Layer] = []
        self._open: Layer | None = None  # the one whose pages are being written
        self._open_pages: list[str] = []  # their keys, in the order of writing
        self._opened = 0
        self._opened_at = 0  # how many layers this writer has begun, and at which sequence the last
        self._pruning_to: Sequence[Layer] | None = None  # the layers to keep, while other pages wait to be deleted

    def claim(self, previous_owner: str, only_if_new: bool = False, loading_seconds: int = 0) -> None:
        """Take over from that owner, at once. Read the head afterwards, and `resume` from it.

        A standby allows `loading_seconds` more than usual for the first heartbeat.
        """
        self._run(_CLAIM, 0, (), previous_owner, "new" if only_if_new else "any", loading_seconds)
        add_to_index(self._client, self._keys)

    def resume(self, head: Head) -> None:
        self._sequence = head.position
        self._position = self._sequence
        self._layers = head.manifest.layers if head.manifest else []
        if head.is_purging:
            self._outbox.append(partial(self._prune, self._sequence, self._layers, self._position))

    def start_afresh(self) -> None:
        """After Redis has lost the model: forget it, and all that waits but for what was deferred. Then `claim`."""
        self._earlier_tokens.add(self._ownership.token)
        self._ownership = Ownership(self._client, self._keys.head)
        self._outbox = deque(write for write in self._outbox if isinstance(write, _Deferred))
        self._layers = []
        self._open = None
        self._pruning_to = None

    def has_had(self, token: str) -> bool:
        return token == self._ownership.token or token in self._earlier_tokens

    def takes_delta(self, size_bytes: int = 0) -> bool:
        """False for a delta of half a snapshot's size, and where the deltas would outgrow their snapshot."""
        sizes = [layer.size_bytes for layer in self._layers]
        return 0 < len(sizes) < _MOST_LAYERS and size_bytes + max(size_bytes, sum(sizes[1:])) < sizes[0]

    def append(self, arrays: Arrays) -> int:
        """Add an entry to the feed, and return its size in bytes."""
        sealed = pack(arrays)
        self._queue(_APPEND, (), sealed, newest_format())
        self._sequence += 1
        return len(sealed)

    def open_layer(self) -> None:
        """Begin a layer under new keys. Feed entries may come between its pages."""
        self._opened = self._opened + 1
        self._opened_at = self._sequence
        self._open = Layer(f"{self._ownership.token}.{self._opened}", {}, 0, has_whole_pages=True)
        self._open_pages = []

    def add_page(self, section: str, page: bytes) -> None:
        assert self._open
        layer = self._open
        number = self._open.pages.get(section, 0)
        self._open = replace(layer, pages=layer.pages | {section: number + 1}, size_bytes=layer.size_bytes + len(page))
        keys = (self._keys.page(layer.name, section, number),)
        self._open_pages += keys
        if section == FACTORS:
            self._queue(_ANNOUNCE_PAGE, keys, page, newest_format())
            self._sequence += 1
        else:
            self._queue(_PUT_PAGE, keys, page)

    def commit(
        self, manifest: Manifest, snapshot: bool, dead_letters: Sequence[bytes] = (), purge: bool = False
    ) -> None:
        """Move the head to the open layer, which must hold all that the feed does. Sets `manifest.layers`.

        The checkpoint before this one, and the feed since then, stay for a reader that is still loading them.
        With `purge`, which needs a snapshot, they do not, as far as they are older than the layer.
        """
        assert self._open
        layer = self._open
        self._open = None
        manifest.layers = [layer] if snapshot else [*self._layers, layer]
        self._move_head(manifest, self._open_pages, dead_letters, purge)

    def copy(self, manifest: Manifest, source: LayerStore) -> None:
        """Send another store's layers as they are. Only the move of the head is left in the outbox."""
        for layer in manifest.layers:
            for section in layer.pages:
                for number, page in enumerate(source.pages(layer, section)):
                    self._run(_PUT_PAGE, self._sequence, (self._keys.page(layer.name, section, number),), page)
        self._move_head(manifest, self._checkpoints.page_keys(manifest.layers), (), purge=False)

    def tidy(self) -> None:
        """Begin to delete all that the last checkpoint does not need. Only while the outbox is empty."""
        self._prune(self._sequence, self._layers, self._position)

    def find_lost_page(self) -> str | None:
        """A page that the checkpoint lacks, if any. Only with an empty outbox."""
        batches = batches_of(self._checkpoints.page_keys(self._layers))
        is_whole = all(self._client.exists(*keys) == len(keys) for keys in batches)  # faster than the script
        return None if is_whole else self._checkpoints.missing_page(self._layers)

    def disown_layers(self) -> None:
        """Nothing more can be built on them, so the next layer is a snapshot."""
        self._layers = []

    def heartbeat(self, vitals: bytes = b"") -> None:
        self._queue(_HEARTBEAT, (), vitals)

    def defer(self, write: Callable[[], None]) -> None:
        """Put another write, which must be safe to repeat, before the next checkpoint."""
        self._outbox.append(_Deferred(write))

    def flush_pages(self) -> None:
        """After `commit`, send all but the move of the head and the deletions that follow it."""
        self.flush(kept=2)

    def flush(self, kept: int = 0) -> None:
        """Send the outbox, and delete a few stale pages. After an error, what was not confirmed is still to do."""
        while len(self._outbox) > kept:
            try:
                self._outbox[0]()
            except OutOfMemoryError:
                self._make_room()
                self._outbox[0]()
            self._outbox.popleft()
        if self._pruning_to is not None and not self._outbox:
            self._prune(self._sequence, self._pruning_to)

    def release(self) -> None:
        """Only while the outbox is empty."""
        self._finish_pruning(self._sequence)
        self._ownership.release()

    def _move_head(
        self, manifest: Manifest, new_pages: Sequence[str], dead_letters: Sequence[bytes], purge: bool
    ) -> None:
        previous_layers = self._layers
        previous_position = self._position
        self._layers = manifest.layers
        *earlier_pages, newest_pages = batches_of(new_pages) or [[]]
        for pages in earlier_pages:
            self._queue(_CHECK_PAGES, (self._keys.dead_letters, *pages))
        keys = (self._keys.dead_letters, *newest_pages)
        layer = msgspec.json.encode(manifest.layers[-1])
        kept_from = purge * (self._opened_at + 1)
        self._queue(_COMMIT, keys, manifest.encode(), layer, kept_from, manifest.format, *dead_letters)
        self._position = self._sequence + 1
        self._sequence = self._position
        kept = self._layers if purge else previous_layers + self._layers
        self._outbox.append(partial(self._prune, self._sequence, kept, previous_position))

    def _make_room(self) -> None:
        """Keep only the stored checkpoint and the one on its way. A reader that needed more loads the next."""
        head = self._checkpoints.head()
        stored = head.manifest.layers if head.manifest else []
        self._prune(head.sequence, stored + self._layers, head.sequence + 1)
        self._finish_pruning(head.sequence)

    def _prune(self, sequence: int, kept: Sequence[Layer], position: int = 0) -> None:
        """Delete the feed before `position`, and a few pages of other layers, of which a crash may have left some."""
        # Asked each time, as a failover can bring back pages that an earlier call deleted.
        stored = {key.decode() for key in self._client.smembers(self._keys.pages)}
        stale = tuple(stored - set(self._checkpoints.page_keys([*kept, *filter(None, [self._open])])))
        left = len(stale[_DELETED_PAGES:])
        self._run(_PRUNE, sequence, stale[:_DELETED_PAGES], position, left)
        self._pruning_to = kept if left else None

    def _finish_pruning(self, sequence: int) -> None:
        while self._pruning_to is not None:
            self._prune(sequence, self._pruning_to)

    def _queue(self, script: str, keys: tuple[str, ...], *args: bytes | memoryview | int) -> None:
        self._outbox.append(partial(self._run, script, self._sequence, keys, *args))

    def _run(self, script: str, sequence: int, keys: tuple[str, ...], *args: bytes | memoryview | str | int) -> None:
        self._ownership.run(script, (self._keys.feed, self._keys.pages, *keys), sequence, *args)
