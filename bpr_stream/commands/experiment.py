"""The `experiment` commands compare lists on live users."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import click

from bpr_stream.commands.control import deliver, sends_control
from bpr_stream.commands.options import with_given, with_model
from bpr_stream.commands.tables import print_table
from bpr_stream.errors import BprError, InputError
from bpr_stream.experiments.page import render
from bpr_stream.experiments.report import make_report
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.model.enrolment import NOTICE_MS
from bpr_stream.model.plans import check_arms, check_name
from bpr_stream.records import Arm, ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.atomic import replacing
from bpr_stream.store.config.given import Given
from bpr_stream.store.connection import REDIS_ERRORS, connect
from bpr_stream.store.experiments import read_outcomes, read_plans, unknown_experiment
from bpr_stream.store.lists import list_names
from bpr_stream.store.models import state_of
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.safe import printable

_WATCH_SECONDS = 5
_DISCOVERY_SECONDS = 4  # a trainer looks for an absent control topic a little more often than this


def _name(context: click.Context, parameter: click.Parameter, name: str) -> str:

    try:
        return check_name(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _arms(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> tuple[Arm, ...]:

    try:
        arms = [Arm(name, float(weight)) for name, weight in (text.rsplit("=", 1) for text in texts)]
    except ValueError:
        raise click.BadParameter("Write each as ARM=WEIGHT, such as model=50.") from None
    try:
        return check_arms(arms)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_name_argument = click.argument("name", callback=_name)


@click.group()
def experiment() -> None:
    """Give users different lists, and find out which earns most."""


@experiment.command()
@_name_argument
@click.option(
    "--arm",
    "arms",
    multiple=True,
    required=True,
    callback=_arms,
    metavar="ARM=WEIGHT",
    help="model, trending, popular, list:NAME, model:NAME or none. The first is the control.",
)
@sends_control
def start(settings: Settings, name: str, arms: tuple[Arm, ...], wait: bool, timeout: float) -> None:
    """Split users between the arms, each from their next event."""
    start_experiment(settings, name, arms, wait, timeout)
    click.echo(f"The experiment {name} has started, with {arms[0].name} as its control.")


@experiment.command()
@_name_argument
@sends_control
def stop(settings: Settings, name: str, wait: bool, timeout: float) -> None:
    """Give everyone the model's list again. The figures stay."""
    end_experiment(settings, "stop_experiment", name, wait, timeout)
    click.echo(f"The experiment {name} has stopped.")


@experiment.command()
@_name_argument
@sends_control
def delete(settings: Settings, name: str, wait: bool, timeout: float) -> None:
    """Stop an experiment, and forget its figures."""
    end_experiment(settings, "delete_experiment", name, wait, timeout)
    click.echo(f"The experiment {name} is deleted.")


@experiment.command(name="list")
@with_model
def list_(model: StoredModel) -> None:
    """Show the model's experiments."""

    rows = [["EXPERIMENT", "ARMS", "GOAL", "STARTED", "STOPPED"]]
    for plan in read_plans(model):
        arms = " ".join(f"{arm.name}={arm.weight:g}" for arm in plan.arms)
        rows.append(
            [plan.name, arms, plan.goal or "positive events", *map(_moment, (plan.started_ms, plan.stopped_ms))]
        )
    print_table(rows)


@experiment.command()
@_name_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--report", "page", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.html", help="Also write a page."
)
@click.option("--watch", is_flag=True, help="First follow it, until it has a winner or is stopped.")
@with_given("redis", "prefix")
def report(given: Given, name: str, as_json: bool, page: Path | None, watch: bool) -> None:
    """Say which arm wins. It is valid however often you look."""

    model = StoredModel.open(given)
    goal = given.settings.experiment.goal  # the stored one is for the next experiment, and may not be this one's
    said = ""
    while True:
        outcomes = read_outcomes(model, name)
        found = make_report(outcomes, goal or outcomes.plan.goal, model.settings)
        if not watch or found.winner or outcomes.plan.stopped_ms is not None:
            break
        line = f"{len(outcomes.arms):,} users. {found.verdict}"
        if line != said:
            click.echo(printable(line), err=True)
        said = line
        time.sleep(_WATCH_SECONDS)
    click.echo(json.dumps(found.as_json()) if as_json else found.as_text())
    if page:
        with replacing(page) as draft:
            draft.write_text(render(found, outcomes), "utf-8")


def start_experiment(settings: Settings, name: str, arms: tuple[Arm, ...], wait: bool, timeout: float) -> None:
    model = _model_in_reach(settings)
    if model:
        check_start(model, name, arms)
    _announce(settings, ControlOp("start_experiment", name, arms=arms, goal=settings.experiment.goal), wait, timeout)


def end_experiment(settings: Settings, action: str, name: str, wait: bool, timeout: float) -> None:
    """With no trainer at work, an unknown name is sent all the same, as its start may be waiting in the topic."""

    model = _model_in_reach(settings)
    known = [plan.name for plan in read_plans(model)] if model else []
    if model and name not in known:
        error = unknown_experiment(name, known, model.name)
        if state_of(model.client, model.keys).is_trained:
            raise error
        click.echo(f"Warning: {error}", err=True)
    _announce(settings, ControlOp(action, name), wait, timeout)


def _model_in_reach(settings: Settings) -> StoredModel | None:
    """None if Redis has no model. As for other control messages, sending needs only Kafka."""

    try:
        model = StoredModel(connect(settings, patient=False), settings)
        return model if model.shard().sealed_manifest() else None
    except (BprError, *REDIS_ERRORS):
        return None


def _announce(settings: Settings, op: ControlOp, wait: bool, timeout: float) -> None:
    """Return once the op's notice has run out, so that it holds for every event that is sent afterwards."""

    admin = KafkaAdmin(settings)
    if not admin.obstacle() and settings.kafka.control_topic not in admin.partition_counts:
        deliver(settings, [], False, timeout)  # it creates the topic
        time.sleep(_DISCOVERY_SECONDS)
    deliver(settings, [op], wait, timeout)
    time.sleep(NOTICE_MS / 1000)


def _moment(time_ms: int | None) -> str:
    return "" if time_ms is None else f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%d %H:%M} UTC"


def check_start(model: StoredModel, name: str, arms: Sequence[Arm]) -> None:
    """Raises InputError if this experiment cannot start."""
    for plan in read_plans(model):
        if plan.name == name:
            raise InputError(
                f"There is an experiment {name!r} already. Choose another name, or `experiment delete` it."
            )
        if plan.stopped_ms is None:
            raise InputError(f"The experiment {plan.name!r} is running, and a key holds one list. Stop it first.")
    for arm in arms:
        problem = arm_problem(model, arm)
        if problem:
            raise InputError(problem)


def arm_problem(model: StoredModel, arm: Arm) -> str | None:
    """Why no reader could write this arm's lists."""
    if arm.kind == "list" and arm.source not in (*model.settings.lists.named, *list_names(model.client, model.keys)):
        return f"The arm {arm.name} needs a list {arm.source!r} under lists.named. Add it with `config apply`."
    if arm.kind == "list" and (rules := model.settings.lists.rules.get(arm.source)) and "user" not in rules.targets:
        return f'The arm {arm.name} needs lists for users, but [{rules.title}] lacks "user" in its `for`. Add it.'
    if arm.kind == "model" and arm.source:
        ours = model.manifest()
        theirs = model.named(arm.source).manifest()
        if not theirs:
            return f"The arm {arm.name} needs a model {arm.source!r}, which Redis lacks. Train it first."
        if ours and ours.shards != theirs.shards:
            return f"The model {arm.source!r} has {theirs.shards} shards, but an arm's needs {ours.shards}."
    return None
