"""Between a model's parts and a checkpoint's sections."""

from collections.abc import Iterable, Mapping

from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.manifest import FACTORS, FACTS, Layer
from bpr_stream.state.model import Model
from bpr_stream.state.table import Part, restore_parts

Sections = Mapping[str, Mapping[str, Part]]


def served_sections(model: Model) -> dict[str, Mapping[str, Part]]:
    return {FACTS: model.fact_parts, FACTORS: model.factor_parts}


def load(checkpoints: Checkpoints, layers: Iterable[Layer], sections: Sections) -> None:
    parts = {name: part for section in sections.values() for name, part in section.items()}
    for arrays in checkpoints.read(layers, sections):
        restore_parts(parts, arrays)
