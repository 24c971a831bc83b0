"""Recall@10 on Globo in the order that the trainer reads a backlog, beside the log's own order.

python -m benchmarks.backlog
"""

import uuid

from benchmarks.common import print_table, real_log
from benchmarks.stack import real_broker
from tests.support.protocol import Log, recall_at_10
from tests.support.topics import Topic, backlog_order, fill_by_producer, fill_by_send

ROWS, START, PARTITIONS, SAMPLES = 1_000_000, 500_000, 16, 30_000


def recall(log: Log, order: list[int], scored: set[int]) -> float:
    """Scores the same events under every ordering, so that no sampling noise separates the results."""
    indices = {index for index, row in enumerate(order) if row in scored}
    return recall_at_10(
        Log(*([column[row] for row in order] for column in log)), start=0, only=indices, samples=SAMPLES
    )


def main() -> None:
    log = real_log("globo", ROWS)
    orders = {"The log": list(range(ROWS))}
    with real_broker() as broker:
        for name, fill in (
            ("Backlog made by `send`", fill_by_send),
            ("Backlog made by a plain producer", fill_by_producer),
        ):
            with Topic(broker, f"events-{uuid.uuid4().hex}") as topic:
                broker.create_topic(topic.name, PARTITIONS)
                fill(topic, log.users, log.items)
                orders[name], unmerged = backlog_order(topic, ROWS)
    orders["One partition after another"] = unmerged
    scored = set(range(START, ROWS, (ROWS - START) // SAMPLES + 1))
    recalls = {name: recall(log, order, scored) for name, order in orders.items()}
    rows = []
    for name, order in orders.items():
        moved = max(abs(index - row) for index, row in enumerate(order))
        rows.append([name, f"{moved:,}", f"{recalls[name]:.4f}", f"{recalls[name] / recalls['The log']:.1%}"])
    print_table(["Order", "Furthest move, in events", "Recall@10", "Of the log's"], rows)


if __name__ == "__main__":
    main()
