"""Handles what commands share at the terminal: logs and progress on standard error, and signals."""

import faulthandler
import functools
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.console import Console

log = logging.getLogger("bpr_stream")

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_STOP_SECONDS = 8  # Docker kills 10 seconds after its SIGTERM
_LAST_RESORT_SECONDS = 9.5
_TEXT_LINE = "%(asctime)s %(levelname)s %(message)s"
_FIRST_LINE_SECONDS = 1
_NEXT_LINE_SECONDS = 10  # of progress, where standard error is no terminal


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def log_to_stderr(level: str, as_json: bool = False) -> None:
    """With `as_json`, Python's warnings and whatever ends the process are lines of JSON too."""
    handler = logging.StreamHandler()
    logging.basicConfig(handlers=[handler], format=_TEXT_LINE, datefmt="%Y-%m-%dT%H:%M:%S%z")
    log.setLevel(level.upper())
    if as_json:
        handler.setFormatter(_JsonLines())
        logging.captureWarnings(True)
        sys.excepthook = lambda *crash: log.critical("Unexpected error: %r", crash[1], exc_info=crash)


def report_error(message: str) -> None:
    if any(isinstance(handler.formatter, _JsonLines) for handler in logging.root.handlers):
        log.error("%s", message)
    else:
        click.echo(f"Error: {message}", err=True)


def stop_on_signals(command: Callable[..., None], forced_status: int = 0) -> Callable[..., None]:
    """Pass a command the event `stop`, which SIGTERM and SIGINT set.

    The signals raise nothing, since an exception inside a Kafka call would lose its batch. A command that has not
    ended soon afterwards is cut short, and the process exits with `forced_status`.
    """
    first_signal = Lock()

    def enforce(stop: Event) -> None:
        stop.set()
        if not first_signal.acquire(blocking=False):
            return
        faulthandler.dump_traceback_later(_LAST_RESORT_SECONDS, exit=True)  # it works even if native code holds the GIL
        time.sleep(_STOP_SECONDS)
        log.warning("Stopping without the work that is not yet saved, as it took over %d s.", _STOP_SECONDS)
        os._exit(forced_status)

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        stop = Event()
        for number in _SIGNALS:
            # From another thread, as the interrupted code may hold the event's lock.
            signal.signal(number, lambda *_: Thread(target=enforce, args=[stop], daemon=True).start())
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
def progress_bar(label: str, total: int, unit: str = "events") -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many are done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = (
        "{task.description}",
        BarColumn(),
        "{task.completed:,}/{task.total:,} " + unit,
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        with _progress_lines(console, lambda: f"{label}: {progress.tasks[0].completed:,}/{total:,} {unit}"):
            yield lambda done: progress.update(task, completed=done)


@contextmanager
def status_line(text: str) -> Iterator[Callable[[str], None]]:
    """Progress of work whose size is not known. Yields a function that takes the line's new text."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    start = time.monotonic()

    def update(new: str) -> None:
        nonlocal text
        text = new

    def line() -> str:
        return f"{text if text.isprintable() else ascii(text)} ({time.monotonic() - start:.0f} s)"

    live = Live(console=console, get_renderable=lambda: Text(line()), transient=True, redirect_stdout=False)
    with live if console.is_interactive else _progress_lines(console, line):
        yield update


@contextmanager
def _progress_lines(console: "Console", line: Callable[[], str]) -> Iterator[None]:
    """A log or a pipe cannot show a moving bar, so it gets a line now and then."""
    done = Event()

    def write() -> None:
        seconds = _FIRST_LINE_SECONDS
        while not (console.is_interactive or done.wait(seconds)):
            click.echo(line(), err=True)
            seconds = _NEXT_LINE_SECONDS

    thread = Thread(target=write, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
