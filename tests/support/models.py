"""Small seeded streams, and a look inside a Recommender."""

import numpy as np

from bpr_stream import Recommender
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.lists.request import Request
from bpr_stream.model.table import Since, dump_parts

KINDS = ["context", "mf"]
UNTIL_BLOCKS = 9000  # events of `stream`, after which the kind `context` has replayed some blocks


def stream(count, users=40, items=120, seed=0):
    """Each user prefers one of four groups of items, and some items are far more popular than others."""
    random = np.random.default_rng(seed)
    who = random.integers(users, size=count)
    group = np.where(random.random(count) < 0.9, who % 4, random.integers(4, size=count))
    what = (random.random(count) ** 2 * (items // 4)).astype(int) * 4 + group
    return [f"u{user}" for user in who], [f"i{item}" for item in what]


def trained(kind="context", count=1500, **sections):
    model = Recommender(sections | {"model": {"kind": kind, **sections.get("model", {})}})
    model.learn(*stream(count))
    return model


def parts(recommender):
    return recommender._model.fact_parts | recommender._model.factor_parts | recommender._learner.parts


def state_bytes(recommender):
    """Everything that a checkpoint would hold."""
    return {name: array.tobytes() for name, array in dump_parts(parts(recommender), Since.START).items()}


def main_request(model, n):
    return Request(n, model.settings.lists.main)


def joint_lists(*models):
    """The first model's lists, as one of these shards."""
    return AllShards(dict(enumerate(map(Lists, models)))).first
