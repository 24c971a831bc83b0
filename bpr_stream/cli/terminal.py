"""What commands share at the terminal: logs and progress on standard error, and signals."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread


def log_to_stderr(level: int = logging.INFO) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")
    logging.getLogger("bpr_stream").setLevel(level)


def stop_on_signals() -> Event:
    """An event that SIGTERM and SIGINT set. An exception raised inside a Kafka call would lose its batch."""
    stop = Event()
    for number in signal.SIGTERM, signal.SIGINT:
        # From another thread, as the interrupted code may hold the event's lock.
        signal.signal(number, lambda *_: Thread(target=stop.set).start())
    return stop


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many are done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = (
        "{task.description}",
        BarColumn(),
        "{task.completed:,}/{task.total:,} events",
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)
