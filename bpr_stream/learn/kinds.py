"""The learner for each `model.kind`."""

from bpr_stream.learn.context import ContextLearner
from bpr_stream.learn.learner import Learner
from bpr_stream.learn.mf import MfLearner
from bpr_stream.settings import Settings
from bpr_stream.state.model import Model


def new_learner(model: Model, settings: Settings) -> Learner:
    return MfLearner(model, settings) if model.kind == "mf" else ContextLearner(model, settings)
