"""Gives each kind of model its learner."""

from bpr_stream.learn.context import ContextLearner
from bpr_stream.learn.learner import Learner
from bpr_stream.learn.mf import MfLearner
from bpr_stream.model.model import Model

_LEARNERS: dict[str, type[ContextLearner | MfLearner]] = {"context": ContextLearner, "mf": MfLearner}


def learner_of(model: Model) -> Learner:
    return _LEARNERS[model.settings.model.kind](model)
