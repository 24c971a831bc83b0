"""Defines the `bpr-stream` command. It imports only the subcommand that is asked for, so --help is instant."""

import atexit
import gc
import importlib
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from bpr_stream.commands.terminal import report_error
from bpr_stream.errors import BprError
from bpr_stream.model.memory_limits import out_of_memory_text
from bpr_stream.text.safe import printable, without_typed_secrets

# The garbage collector's threshold, set above the number of objects that one batch makes. At Python's default of 700,
# a batch's objects survive the young collections and cause full ones, of 60 ms each.
_YOUNG_OBJECTS = 50_000

# Each command's module, and the line that --help gives it.
COMMANDS = {
    "backfill": ("backfill", "Learn history from files into a new model in Redis, which `train` then continues."),
    "backup": ("backup", "Write the model's last checkpoint, with its offsets and settings, to a file."),
    "catalogue": ("catalogue", "Load the items' fields from a file, or look at an item."),
    "config": ("config", "Show or change the stored settings, which every service follows."),
    "console": ("console.command", "Serve the web console: products, shoppers, campaigns and results."),
    "dead-letters": ("dead_letters", "Print the latest rejected messages, newest first."),
    "demo": ("demo", "Play FILE, or an invented shop, through the real services on throw-away servers."),
    "doctor": ("doctor.command", "Check Redis, the stored model, Kafka and the mapping of real messages."),
    "drop": ("drop", "Delete the model NAME from Redis, unless it is being trained or published."),
    "erase": ("control", "Remove users from Redis, with their histories and the ids that were merged with theirs."),
    "evaluate": ("evaluate", "Replay files through the model and through baselines."),
    "experiment": ("experiment", "Give users different lists, and find out which earns most."),
    "explain": ("explain.command", "Print USER's history and exclusions, and why each item is in their list or not."),
    "export": ("export", "Write the last checkpoint's item_ids and item_factors."),
    "export-lists": ("export_lists", "Write a fresh list for every known user to a file."),
    "hide": ("control", "Keep items out of every list, also if they are not yet known."),
    "merge": ("control", "Give USER the history of another id, such as a visitor's cookie."),
    "models": ("models", "List the models in Redis, and say which are being trained and published."),
    "promote": ("promote", "Publish the model NAME from now on."),
    "publish": ("services", "Turn the model in Redis into lists in Redis."),
    "recommend": ("recommend", "Print the list that an application would read for USER."),
    "report": ("report", "Say what each row of the site has earned, and which items are recommended."),
    "restore": ("backup", "Put a backup into Redis as a new model, which a trainer continues from its offsets."),
    "run": ("services", "Train and publish in one process."),
    "send": ("send", "Produce a file's events to the topic, in time order, keyed by user."),
    "serve": ("serve", "Answer queries over HTTP, from a copy of the model in Redis."),
    "show": ("control", "Let hidden items back into the lists."),
    "status": ("status", "Describe the last checkpoint."),
    "train": ("services", "Learn from the topic, and keep the model in Redis."),
}


class _LazyGroup(click.Group):
    """It holds a stand-in for each command, which is all that the help and the suggestions for a typo need."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=_LazyGroup,
    commands=[click.Command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="bpr-stream")
def cli() -> None:
    """A streaming recommender: events in through Kafka, fresh top-N lists out of Redis."""


def main() -> None:
    ending = SystemExit(1)  # that of an unexpected error
    atexit.register(_leave_before_kafka_calls_back, ending)  # first, so that it runs after all later ones
    try:
        _run()
    except SystemExit as stop:
        ending.code = stop.code
        raise


def _leave_before_kafka_calls_back(ending: SystemExit) -> None:
    """An admin request may still be open. Its answer calls Python from a thread, which crashes if Python has ended."""
    if "confluent_kafka" in sys.modules and not isinstance(ending.code, str):
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(ending.code or 0)


def _run() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary folders are removed
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # collecting the libraries' objects on the way out is a third of a short command's time
    try:
        sys.exit(cli.main(prog_name="bpr-stream", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "bpr-stream"
        _fail(f"{error.format_message()} See `{path} --help`.", error.exit_code)
    except click.Abort:
        _fail("Interrupted.", 130)
    except (BprError, OSError) as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(out_of_memory_text(error))
    except Exception as error:
        from bpr_stream.store.connection import REDIS_ERRORS

        if not isinstance(error, REDIS_ERRORS):
            raise
        _fail(f"Redis failed: {error}")


def _fail(message: str, status: int = 1) -> NoReturn:
    lines = without_typed_secrets(message, sys.argv[1:]).split("\n")
    report_error("\n".join(map(printable, lines)))
    sys.exit(status)
