"""The manual is checked against the code."""

import re
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.cli.main import cli
from bpr_stream.metrics import ReaderMetrics, TrainerMetrics
from bpr_stream.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def documented(heading):
    """The first word of everything in code type in the first column of the section's last table."""
    section = (ROOT / "docs" / "reference.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section.rpartition("---|\n")[2], re.MULTILINE)
    return set(re.findall(r"`([\w.-]+)[^`]*`", " ".join(cells)))


def test_the_reference_lists_every_command():
    assert documented("Commands") == set(cli.commands)


def test_the_reference_lists_every_setting():
    keys = {f"{name}.{key}" for name, section in Settings().model_dump().items() for key in section}
    assert documented("Settings") == keys


def test_the_reference_lists_every_metric():
    registry = CollectorRegistry()
    TrainerMetrics(registry), ReaderMetrics(registry)
    names = {metric.name + "_total" * (metric.type == "counter") for metric in registry.collect()}
    assert documented("Metrics") == names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_python_examples_run(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})
