"""The `promote` command chooses the model that is published."""

import time

import click

from bpr_stream.commands.options import with_given
from bpr_stream.commands.stored_edit import edited
from bpr_stream.errors import StoredModelError
from bpr_stream.events.shows import Shows
from bpr_stream.model.ids import Ids
from bpr_stream.records import ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.config.given import Given
from bpr_stream.store.manifest import FACTS, LEARNER, RESTORED
from bpr_stream.store.model_index import indexed_shards
from bpr_stream.store.models import state_of
from bpr_stream.store.progress import Progress, progress_of, records_behind
from bpr_stream.store.promotion import promoted_name, record_promotion
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.counts import counted

_NAMED_ITEMS = 5
_NEAR_RECORDS = 1000  # a model has caught up if it is behind by at most this many
_NEAR_SHARE = 0.01  # and by at most this share
_AWAITED_CHECKPOINTS = 2
_SPARE_SECONDS = 2
_PAUSE_SECONDS = 0.2


_READER_SECONDS = 6  # for a reader to notice, and to load a small model


@click.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it has not caught up.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="How long the model may take to catch up. By default, two checkpoints, if it is in training.",
)
@with_given("redis", "prefix")
def promote(given: Given, name: str, force: bool, timeout: float | None) -> None:
    """Publish the model NAME from now on. Readers follow, but for those that were given another model.name."""

    model = StoredModel.open(given.for_model(name))
    before = promote_model(model, force, timeout)
    click.echo(
        f"Promoted the model {name!r}." + (f" To go back, promote {before!r}." if before not in (None, name) else "")
    )
    deadline = time.monotonic() + _READER_SECONDS
    while not state_of(model.client, model.keys).is_published:
        if time.monotonic() > deadline:
            click.echo(
                "No reader has taken it over yet, and the lists stay as they are until one does. If none is loading "
                "it, start `bpr-stream publish`.",
                err=True,
            )
            return
        time.sleep(0.1)


def promote_model(model: StoredModel, is_forced: bool = False, wait_seconds: float | None = None) -> str | None:
    """Promote the model, and return the name of the model that was published before.

    The model gets `wait_seconds` to reach the offsets that the published one has now, even if its trainer has yet
    to start. By default it gets two checkpoints, and only while it is being trained. It also gets the hides it lacks.
    """
    model.shards()  # even by force, the model must be there and whole
    before = promoted_name(model.client, model.keys)
    if not is_forced and before != model.name:
        awaits_trainer = wait_seconds is not None
        if wait_seconds is None:
            wait_seconds = _AWAITED_CHECKPOINTS * model.settings.checkpoint.interval_seconds + _SPARE_SECONDS
        _await_catching_up(model, before, time.monotonic() + wait_seconds, awaits_trainer)
    if before and before != model.name:
        try:
            carry_hides(model, before)
        except StoredModelError:
            if not is_forced:
                raise
    stored = indexed_shards(model.client, model.settings)
    if model.name not in stored:
        raise StoredModelError(f"Redis has just lost the model {model.name!r}, so it was not promoted.")
    record_promotion(model.client, model.settings, 1 + max(map(max, stored.values())))
    return before


def _await_catching_up(model: StoredModel, published: str | None, deadline: float, awaits_trainer: bool) -> None:
    name = model.name
    theirs = progress_of(model.named(published)) if published else None
    while True:
        states = [state_of(model.client, shard.keys) for shard in model.planned_shards()]
        missing = [number for number, state in enumerate(states) if not state.manifest]
        if missing:
            obstacle: str | None = f"No trainer has saved its shard {missing[0]}"
        elif any(state.manifest and state.manifest.is_restored for state in states):
            obstacle = RESTORED
        else:
            obstacle = _shortfall(progress_of(model), theirs, published)
        if not obstacle:
            return
        is_trained = any(state.is_trained for state in states)
        if not (is_trained or awaits_trainer) or time.monotonic() >= deadline:
            way = "Try again later" if is_trained else "Start its trainer"
            raise StoredModelError(
                f"The model {name!r} has not caught up, so it was not promoted. {obstacle}. {way}, or pass --force."
            )
        time.sleep(_PAUSE_SECONDS)


def _shortfall(ours: Progress | None, theirs: Progress | None, published: str | None) -> str | None:
    if not (ours and ours.events):
        return "It is empty"
    if not theirs:
        return None
    if theirs.records and ours.of_events and not ours.shares_a_topic(theirs):
        return f"It reads another topic than {published!r}, so their offsets cannot be compared"
    for what, own, other, is_exact in (
        ("event", ours.of_events, theirs.of_events, False),
        ("control", ours.of_control, theirs.of_control, True),  # one of them may be an erasure
        ("catalogue", ours.of_catalogue, theirs.of_catalogue, False),
    ):
        behind = records_behind(own, other)
        if behind > (0 if is_exact else min(_NEAR_RECORDS, _NEAR_SHARE * sum(other.values()))):
            return f"It is {counted(behind, f'{what} message')} behind {published!r}"
    return None


def carry_hides(model: StoredModel, published: str) -> None:
    """Give the model the published one's hides, which its control topic may have lost. An unreadable one has none.

    An item stays shown if a `show` for it has reached this model, and the published one has read less.
    """
    theirs = progress_of(model.named(published))  # first, so that a message which comes meanwhile counts as unread
    try:
        hidden = _hidden_in(model.named(published).shard())
    except StoredModelError:
        return
    for store in model.shards() if hidden and theirs else ():
        missing = hidden - _hidden_in(store) if store.head().manifest else set()
        ours = progress_of(model)
        if missing and ours and theirs and records_behind(theirs.of_control, ours.of_control):
            shows = store.load_part(LEARNER, "shows", Shows)
            missing = {item_id for item_id in missing if item_id not in shows}
        if missing:
            _hide(model.settings, store, sorted(missing), published)


def _hidden_in(store: Checkpoints) -> set[str]:
    return set(store.load_part(FACTS, "hidden", Ids).texts) - {""}


def _hide(settings: Settings, store: Checkpoints, item_ids: list[str], published: str) -> None:
    try:
        with edited(settings, store, store.head()) as applier:
            applier.apply([ControlOp("hide", item_id) for item_id in item_ids])
    except StoredModelError as error:
        raise StoredModelError(
            f"The model {settings.model.name!r} lacks {len(item_ids):,} of the hides of {published!r}, such as "
            f"{', '.join(map(repr, item_ids[:_NAMED_ITEMS]))}, so it was not promoted. {error} Start its trainer and "
            "repeat, or pass --force."
        ) from None
