"""Compiles or loads the reader's kernels on a toy model, so that no click has to wait for them."""

from functools import cache

import numpy as np

from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import Events
from bpr_stream.settings import Settings
from bpr_stream.state.facts import observe_all
from bpr_stream.state.model import Model


@cache
def rehearse(kind: str, factors: int) -> None:
    settings = Settings().replace({"model.kind": kind, "model.factors": factors})
    model = Model(settings)
    event = Events(["user"], ["item"], np.ones(1, np.float32), np.zeros(1, np.bool_), np.zeros(1, np.int64))
    for batch in model.admit(event, 0):
        observe_all(model.facts, batch.events)
    ranker = Ranker(model, settings)
    ranker.personal(np.zeros(1, np.int32), 1)  # runs out of candidates, and so searches the catalogue too
    ranker.trending(1)
