"""Runs of records from single partitions in, one stream by (record time, partition, offset) out.

A backlog arrives in long runs from one partition. Learned in that order, it would distort the trend and the
negatives.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection

from bpr_stream.records import Record


class Merge:
    def __init__(self) -> None:
        self.buffers: defaultdict[int, deque[Record]] = defaultdict(deque)

    def take(self, limit: int, lagging: Collection[int], now_ms: int) -> list[Record]:
        """Up to `limit` records. It stops where a lagging partition, with nothing buffered, may hold earlier ones.

        A record dated after `now_ms` goes at once: waiting for its turn would hold up its whole partition.
        """
        if not all(self.buffers[partition] for partition in lagging):
            return []
        heads = [(_due(buffer[0], now_ms), partition) for partition, buffer in self.buffers.items() if buffer]
        heapq.heapify(heads)
        taken: list[Record] = []
        while heads and len(taken) < limit:
            partition = heads[0][1]
            buffer = self.buffers[partition]
            taken.append(buffer.popleft())
            if buffer:
                heapq.heapreplace(heads, (_due(buffer[0], now_ms), partition))
            elif partition in lagging:
                break
            else:
                heapq.heappop(heads)
        return taken


def _due(record: Record, now_ms: int) -> int:
    return record.time_ms if record.time_ms <= now_ms else 0
