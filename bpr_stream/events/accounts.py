"""Finds whose figures an id's events belong to."""

from collections.abc import Sequence

from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW


def account_ids(model: Model, user_ids: Sequence[str]) -> list[str]:
    """For an alias, its account's id. Any other id stands for itself, also if the model lacks it."""
    ids = model.user_ids
    accounts = model.aliases.accounts(ids.find(user_ids)).tolist()
    return [user_id if row == NO_ROW else ids.texts[row] for user_id, row in zip(user_ids, accounts, strict=True)]
