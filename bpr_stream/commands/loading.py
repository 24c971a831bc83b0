"""Loads one shard of a stored model with all that its lists need, for the commands that rank."""

from bpr_stream.config.rules import MAIN
from bpr_stream.errors import StoredModelError
from bpr_stream.lists.arms import challenger_names
from bpr_stream.lists.make import Lists
from bpr_stream.lists.shards import OtherShards
from bpr_stream.model.model import Model
from bpr_stream.store.manifest import RESTORED
from bpr_stream.store.stored_model import StoredModel


def load_lists(
    stored: StoredModel, shard: int, list_name: str, notes: list[str], other_shards: OtherShards | None = None
) -> Lists:
    """For the main list, it also loads the other models that the running experiment's arms name."""
    model = stored.load(shard, notes).model
    challengers = {}
    for name in challenger_names(model.enrolment.running, stored.name) if list_name == MAIN else ():
        try:
            challengers[name] = _load_challenger(stored.named(name), shard, notes)
        except StoredModelError as error:
            notes.append(f"The model {name!r} cannot be loaded, so its arm's users get the main list. {error}")
    return Lists(model, challengers, other_shards)


def _load_challenger(stored: StoredModel, shard: int, notes: list[str]) -> Model:
    if stored.shard(shard).manifest().is_restored:
        raise StoredModelError(f"{RESTORED}.")
    return stored.load(shard, notes).model
