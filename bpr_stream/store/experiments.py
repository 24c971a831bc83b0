"""Reads experiments from a model's checkpoints."""

from collections.abc import Sequence

from bpr_stream.errors import InputError
from bpr_stream.experiments.ledger import Ledgers, Participation, outcomes_of
from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.model.plans import Plan
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.manifest import LEARNER
from bpr_stream.store.stored_model import StoredModel


def read_ledgers(checkpoints: Checkpoints) -> Ledgers:
    """Those of a shard's last checkpoint. There are none if no trainer has had it yet."""
    if not checkpoints.head().manifest:
        return Ledgers()
    return checkpoints.load_part(LEARNER, "ledgers", Ledgers)


def read_plans(model: StoredModel) -> list[Plan]:
    """Oldest first."""
    return [ledger.plan for ledger in read_ledgers(model.shards()[0]).by_name.values()]


def read_outcomes(model: StoredModel, name: str) -> Outcomes:
    shards = [read_ledgers(each).by_name for each in model.shards()]
    found = [ledgers[name] for ledgers in shards if name in ledgers]
    if not found:
        raise unknown_experiment(name, [*shards[0]], model.name)
    return outcomes_of([ledger for ledger in found if ledger.plan.started_ms == found[-1].plan.started_ms])


def read_participations(model: StoredModel, person: str) -> list[Participation]:
    """A merged person has one for each shard that has counted their events."""
    ledgers = (ledger for each in model.shards() for ledger in read_ledgers(each).by_name.values())
    return [found for ledger in ledgers if (found := ledger.participation(person))]


def unknown_experiment(name: str, known: Sequence[str], model_name: str) -> InputError:
    others = f"It has {', '.join(known)}." if known else "One appears once a trainer has read its start."
    return InputError(f"The model {model_name!r} has no experiment {name!r:.120}. {others}")
