"""Restores a model from a checkpoint's pages, whether they lie in Redis or in a file."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from bpr_stream.errors import StoredModelError
from bpr_stream.model.table import MissingArrayError, Part, restore_parts
from bpr_stream.records import Arrays
from bpr_stream.store.codec import WrongChecksumError, checked, unpack
from bpr_stream.store.formats import parts_added_after, upgrade
from bpr_stream.store.manifest import CATALOGUE, FACTORS, FACTS, LEARNER, ROWS, Layer, Manifest

if TYPE_CHECKING:
    from bpr_stream.model.model import Model

Sections = Mapping[str, Mapping[str, Part]]  # parts by name, by the section that holds them
_CATALOGUE_PARTS = ("item_ids", "catalogue")


def sections_of(model: "Model", learner_parts: Mapping[str, Part]) -> Sections:
    """A whole model, as a checkpoint holds it."""
    return _split({FACTS: model.fact_parts, FACTORS: model.factor_parts, LEARNER: learner_parts}, CATALOGUE)


def catalogue_section(layer: Layer) -> str:
    """The one that holds the catalogue. In earlier formats it is that of the other facts."""
    return CATALOGUE if CATALOGUE in layer.pages else FACTS


def _split(sections: Sections, of_catalogue: str) -> Sections:
    """The same parts, with those of the catalogue in that section."""
    split: dict[str, dict[str, Part]] = {}
    for section, parts in sections.items():
        for name, part in parts.items():
            split.setdefault(of_catalogue if name in _CATALOGUE_PARTS else section, {})[name] = part
    return dict(sorted(split.items(), key=lambda pair: pair[0] != of_catalogue))


class LayerStore(ABC):
    """Holds the layers of one shard."""

    @abstractmethod
    def pages(self, layer: Layer, section: str) -> Iterator[bytes]:
        """The section as it is stored."""

    @abstractmethod
    def _damaged_section(self, layer: Layer, section: str, cause: str) -> StoredModelError: ...

    def load(self, manifest: Manifest, sections: Sections) -> None:
        """Restore those of these parts that the manifest's format has, from its layers."""
        absent = parts_added_after(manifest.format)
        for layer in manifest.layers:
            for section, parts in _split(sections, catalogue_section(layer)).items():
                if section == ROWS and ROWS not in layer.pages:
                    continue
                stored_parts = {name: part for name, part in parts.items() if name not in absent}
                for arrays in self.dumps(layer, section):
                    try:
                        restore_parts(stored_parts, upgrade(arrays, manifest.format))
                    except MissingArrayError as error:
                        raise self._damaged_section(layer, section, str(error)) from None

    def dumps(self, layer: Layer, section: str) -> Iterator[Arrays]:
        pages = self.pages(layer, section)
        for sealed in pages if layer.has_whole_pages else [b"".join(pages)]:
            try:
                arrays = unpack(sealed)
            except StoredModelError as error:
                raise self._damaged_section(layer, section, str(error)) from None
            yield arrays

    def checked_pages(self, layer: Layer, section: str) -> Iterator[bytes]:
        """As `pages`, but a wrong checksum is refused after the last page that it covers."""
        try:
            pages = self.pages(layer, section)
            for pieces in (iter([page]) for page in pages) if layer.has_whole_pages else [pages]:
                yield from checked(pieces)
        except WrongChecksumError as error:
            raise self._damaged_section(layer, section, str(error)) from None

    def verify(self, layers: Iterable[Layer]) -> None:
        """Read every page, and refuse a wrong checksum."""
        for layer in layers:
            for section in layer.pages:
                deque(self.checked_pages(layer, section), maxlen=0)
