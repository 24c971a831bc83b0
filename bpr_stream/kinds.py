"""The kinds of model that `model.kind` chooses from. All that differs between them is named here."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from bpr_stream.explain.reasons import ContextExplainer, Explainer, MfExplainer
from bpr_stream.recommend.rank import ContextRanker, MfRanker, Ranker
from bpr_stream.settings import Settings
from bpr_stream.state.model import Model, OptionalTables

if TYPE_CHECKING:
    from bpr_stream.learn.learner import Learner


class Kind(NamedTuple):
    """What one kind of model stores, and how it learns, scores and explains."""

    tables: OptionalTables
    learner: Callable[[Model], "Learner"]
    ranker: type[Ranker]
    explainer: type[Explainer]

    def new_model(self, settings: Settings) -> Model:
        return Model(settings, self.tables)


# The learners are imported on first use, so that a reader never loads them.
def _context_learner(model: Model) -> "Learner":
    from bpr_stream.learn.context import ContextLearner

    return ContextLearner(model)


def _mf_learner(model: Model) -> "Learner":
    from bpr_stream.learn.mf import MfLearner

    return MfLearner(model)


_KINDS = {
    "context": Kind(OptionalTables(blend=True), _context_learner, ContextRanker, ContextExplainer),
    "mf": Kind(OptionalTables(user_factors=True), _mf_learner, MfRanker, MfExplainer),
}


def kind_of(settings: Settings) -> Kind:
    return _KINDS[settings.model.kind]
