"""What commands share at the terminal: logs and progress on standard error, and signals."""

import functools
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def log_to_stderr(level: int = logging.INFO) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")
    logging.getLogger("bpr_stream").setLevel(level)


def stop_on_signals(command: Callable[..., None]) -> Callable[..., None]:
    """Pass a command `stop`, which SIGTERM and SIGINT set. An exception inside a Kafka call would lose its batch."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        stop = Event()
        for number in _SIGNALS:
            # From another thread, as the interrupted code may hold the event's lock.
            signal.signal(number, lambda *_: Thread(target=stop.set).start())
        try:
            command(stop=stop, **arguments)
        finally:
            # As Python exits it restores the default action, by which a second Ctrl-C would change the status.
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)

    return run


@contextmanager
def interruptible(stop: Event) -> Iterator[None]:
    """For long work that has nothing to save and cannot watch `stop`: a signal raises KeyboardInterrupt in it."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if not interrupted:  # a second one would cut the cleaning up short
            interrupted = True
            raise KeyboardInterrupt

    handlers = {number: signal.signal(number, interrupt) for number in _SIGNALS}
    try:
        if stop.is_set():
            interrupt()
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if interrupted:  # native code may have turned it into an error of its own
            raise KeyboardInterrupt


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
