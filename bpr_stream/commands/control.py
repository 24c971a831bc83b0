"""The `hide`, `show`, `erase` and `merge` commands send control messages to the model."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from bpr_stream.commands.control_delivery import ControlProgress, check_target, dated
from bpr_stream.commands.options import FILE, Command, with_settings
from bpr_stream.errors import InputError, ServerError
from bpr_stream.events.control import checked
from bpr_stream.events.values import to_id
from bpr_stream.files.id_lists import read_ids
from bpr_stream.kafka.producer import ControlSender
from bpr_stream.records import ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.connection import Client, connect

_POLL_SECONDS = 0.1

_file = click.option("--file", type=FILE, help="A file with one id a line, or a table with a column of them.")


def sends_control(command: Command) -> Command:
    for option in (
        with_settings("kafka", "topic", "redis", "prefix"),
        click.option(
            "--timeout",
            type=click.FloatRange(min=0),
            default=120,
            metavar="SECONDS",
            help="How long --wait may take.  [default: 120]",
        ),
        click.option("--wait", is_flag=True, help="Return once it has taken effect in the model and in every list."),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("items", metavar="ITEM...", nargs=-1)
@_file
@sends_control
def hide(settings: Settings, items: Sequence[str], file: Path | None, wait: bool, timeout: float) -> None:
    """Keep items out of every list, also if they are not yet known."""
    _send(settings, "hide", _ids(settings, items, file, "item"), wait, timeout)


@click.command()
@click.argument("items", metavar="ITEM...", nargs=-1)
@_file
@sends_control
def show(settings: Settings, items: Sequence[str], file: Path | None, wait: bool, timeout: float) -> None:
    """Let hidden items back into the lists."""
    _send(settings, "show", _ids(settings, items, file, "item"), wait, timeout)


@click.command()
@click.argument("users", metavar="USER...", nargs=-1)
@_file
@sends_control
def erase(settings: Settings, users: Sequence[str], file: Path | None, wait: bool, timeout: float) -> None:
    """Remove users from Redis, with their histories and the ids that were merged with theirs."""
    _send(settings, "erase", _ids(settings, users, file, "user"), wait, timeout)


@click.command()
@click.argument("user")
@click.option("--from", "alias", required=True, metavar="ID", help="The id that stands for USER from now on.")
@sends_control
def merge(settings: Settings, user: str, alias: str, wait: bool, timeout: float) -> None:
    """Give USER the history of another id, such as a visitor's cookie."""
    _send(
        settings, "merge", _ids(settings, [user], None, "user"), wait, timeout, *_ids(settings, [alias], None, "user")
    )


def _ids(settings: Settings, arguments: Sequence[str], file: Path | None, role: str) -> list[str]:

    if not arguments and not file:
        raise click.UsageError(f"Name at least one {role}, or give --file.")
    ids = [to_id(each, role) for each in arguments]
    try:
        ids += read_ids(file, role, settings) if file else ()
    except InputError as error:
        raise InputError(f"{error} No control message was sent.") from None
    return list(dict.fromkeys(ids))


def _send(settings: Settings, action: str, ids: Sequence[str], wait: bool, timeout: float, alias: str = "") -> None:

    ops = [checked(ControlOp(action, each, alias), settings.events.placeholders) for each in ids]
    click.echo(deliver(settings, ops, wait, timeout))


def deliver(settings: Settings, ops: Sequence[ControlOp], wait: bool, timeout: float) -> str:
    """Send the control messages, and return a sentence that says so."""

    client = connect(settings) if wait else None  # first, so that a wrong address sends nothing
    erased_ids = [op.id for op in ops if op.action == "erase"]
    warning = check_target(settings, bool(erased_ids))
    sender = ControlSender(settings)
    ops = dated(settings, ops)
    sender.send(ops)
    sent = f"Sent {len(ops):,} control {'message' if len(ops) == 1 else 'messages'} to {sender.topic}"
    if not wait:
        if warning:
            click.echo(f"Warning: {warning}", err=True)
        return f"{sent}."
    progress = ControlProgress(client, settings, sender.ends, ops)
    deadline = time.monotonic() + timeout
    while ops and (obstacle := progress.obstacle()):
        if time.monotonic() > deadline:
            raise ServerError(
                f"{sent}, but after {timeout:g} s {obstacle}. It stays in the topic until they do. Check that "
                "`train` and `publish` are running, and model.name. A large model may only need a longer --timeout."
            )
        time.sleep(_POLL_SECONDS)
    if erased_ids and (problem := _purge_other_models(client, settings, erased_ids, sender, deadline)):
        raise ServerError(f"{sent}, now in effect in the model {settings.model.name!r}. {problem}")
    return f"{sent}, now in effect."


def _purge_other_models(
    client: Client, settings: Settings, user_ids: Sequence[str], sender: ControlSender, deadline: float
) -> str:
    """Returns what is wrong, if any model may still hold these people."""
    from bpr_stream.commands.purge import Purge

    purge = Purge(client, settings, user_ids)
    unfinished = purge.work() and purge.work()  # the second call confirms what the first has purged
    while unfinished and time.monotonic() <= deadline:
        time.sleep(_POLL_SECONDS)
        unfinished = purge.work()
    if purge.further_ops:
        sender.send(purge.further_ops)
    causes = dict.fromkeys(unfinished, "Its trainer has not yet saved the erasure.") | purge.failures
    problems = [f"The model {name!r} may still hold them. {cause}" for name, cause in causes.items()]
    return " ".join([*problems, "Let a trainer run on each, or `drop` it."]) if problems else ""
