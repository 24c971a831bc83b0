"""The manual's examples lose nothing of the presets that they name."""

import re
import tomllib
from pathlib import Path

import pytest

from bpr_stream.config.presets import PRESETS
from bpr_stream.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs" / "topics.md").read_text()
EXAMPLES = [Settings.parse(tomllib.loads(text)) for text in re.findall(r"(?s)```toml\n(.*?)```", PAGE)]


@pytest.mark.parametrize(("preset", "purchase"), [("segment", "Order Completed"), ("ga4", "purchase")])
def test_an_example_learns_every_type_of_its_preset(preset, purchase):
    (example,) = (each for each in EXAMPLES if each.events.preset == preset)
    assert example.events.weights.keys() == PRESETS[preset].weights.keys()
    if example.lists.repeats:
        assert example.events.weights.keys() - set(example.lists.repeats) == {purchase}
