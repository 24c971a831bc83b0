"""Reads experiments from a model's checkpoints."""

from collections import defaultdict
from collections.abc import Sequence

from bpr_stream.errors import InputError
from bpr_stream.experiments.ledger import Ledger, Ledgers, Participation, outcomes_of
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
    ledgers = read_every_ledger(model)
    if name not in ledgers:
        raise unknown_experiment(name, [*ledgers], model.name)
    return outcomes_of(ledgers[name])


def read_every_ledger(model: StoredModel) -> dict[str, list[Ledger]]:
    """Each experiment's, from every shard. A shard that lags may have an earlier one of the name, which is left out."""
    found = defaultdict(list)
    for shard in model.shards():
        for name, ledger in read_ledgers(shard).by_name.items():
            found[name].append(ledger)
    return {
        name: [each for each in ledgers if each.plan.started_ms == ledgers[-1].plan.started_ms]
        for name, ledgers in found.items()
    }


def read_participations(model: StoredModel, person: str) -> list[Participation]:
    """A merged person has one for each shard that has counted their events."""
    ledgers = (ledger for each in model.shards() for ledger in read_ledgers(each).by_name.values())
    return [found for ledger in ledgers if (found := ledger.participation(person))]


def unknown_experiment(name: str, known: Sequence[str], model_name: str) -> InputError:
    others = f"It has {', '.join(known)}." if known else "One appears once a trainer has read its start."
    return InputError(f"The model {model_name!r} has no experiment {name!r:.120}. {others}")
