"""The manual is checked against the code, so whoever adds a command, setting, metric or key must document it."""

import inspect
import re
import textwrap
from pathlib import Path

import click
import pytest
from prometheus_client import CollectorRegistry
from pydantic import BaseModel, SecretStr

from bpr_stream.commands.main import cli
from bpr_stream.model.blend_schema import DETAILS, FEATURES
from bpr_stream.services.metrics import ConsoleMetrics, RequestMetrics, ServiceMetrics
from bpr_stream.settings import FIXED, Settings
from bpr_stream.store.formats import newest_format
from bpr_stream.store.keys import Keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SETTINGS = [f"{name}.{key}" for name, section in Settings().model_dump().items() for key in section]


def section(heading, page="reference.md"):
    return (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def table(text, title):
    """The rows of every table whose first column has this title, under each term in code type in that column."""
    bodies = re.findall(rf"^\| {title}\b.*\n\|-.*\n((?:\|.*\n)+)", text + "\n", re.MULTILINE)
    rows = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in "".join(bodies).splitlines()]
    return {term: row for row in rows for term in re.findall(r"`([^`]+)`", row[0])}


def by_name(heading, title):
    return {re.match(r"[\w.-]+", term)[0]: row for term, row in table(section(heading), title).items()}


def test_the_reference_has_every_command_and_its_options():
    rows = by_name("Commands", "Command")
    assert rows.keys() == cli.commands.keys()
    shared = section("Commands").partition("|")[0] + section("Settings")
    missing = [
        f"{name} {option.opts[0]}"
        for name in cli.commands
        for command in [cli.get_command(None, name)]
        for each in (command, *getattr(command, "commands", {}).values())
        for option in each.params
        if isinstance(option, click.Option) and not re.search(rf"`{option.opts[0]}[` ]", rows[name][1] + shared)
    ]
    assert missing == []


def test_the_reference_has_every_setting_with_its_default():
    rows = by_name("Settings", "Key")
    assert rows.keys() == {*SETTINGS, "campaigns"}
    assert {key for key, row in rows.items() if "Fixed." in row[2]} == set(FIXED)
    for key in SETTINGS:
        default = Settings().value(key)
        default = tuple(default.model_dump().values()) if isinstance(default, BaseModel) else default
        for value in (
            default if isinstance(default, tuple) else [] if default in (None, {}, SecretStr("")) else [default]
        ):
            assert re.search(rf"(?<![\w.,]){re.escape(as_written(value))}(?![.,]?\w)", rows[key][1]), (key, value)


def as_written(value):
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else f"{value:,.12g}"


def test_the_reference_has_every_metric():
    registry = CollectorRegistry()
    for kind in *ServiceMetrics.__subclasses__(), RequestMetrics, ConsoleMetrics:
        kind(registry)
    names = {metric.name + "_total" * (metric.type == "counter") for metric in registry.collect()}
    assert by_name("Metrics", "Metric").keys() == names


def test_the_manual_has_every_key():
    keys = Keys(Settings.parse({"model": {"name": "NAME"}}))
    names = {value for name, value in vars(keys).items() if name not in ("private", "models", "_shared")}
    names |= {
        keys.person("*"),
        keys.together("*"),
        keys.together("*", "NAME"),
        keys.page("*", "", "").removesuffix("::"),
    }
    names |= {keys.reader_of("I"), keys.trend_reports("*").replace(f":{newest_format()}:", ":FORMAT:")}
    for name in "", "NAME":
        names |= {keys.user("*", name), keys.similar("*", name), keys.trending_of(name), keys.trending_of(name, "_")}
    names |= {keys.trending_of("NAME", market, "*") for market in (None, "_")}
    methods = {name for name, _ in inspect.getmembers(keys, inspect.ismethod) if not name.startswith("_")}
    assert methods == {"user", "similar", "together", "trending_of", "person", "page", "reader_of", "trend_reports"}
    public = {re.sub("<id>|<value>", "*", term).replace("<market>", "_") for term in table(section("Keys"), "Key")}
    private = table(section("The checkpoint", "architecture.md"), "Private key")
    documented = public | {(keys.private if term[0] == ":" else "bpr:") + term.removesuffix(":N") for term in private}
    assert documented == {name for name in names if str(name).startswith("bpr:")}


def test_the_manual_has_every_feature_that_explain_names():
    assert {*FEATURES.names, *DETAILS.names} <= table((ROOT / "docs" / "model.md").read_text(), "Feature").keys()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_python_examples_run(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})


def test_the_snippets_are_parts_of_the_programs_that_are_run():
    text = (ROOT / "docs" / "lists.md").read_text().partition("\n## Control messages\n")[0]
    snippets = re.findall(r"\]\(\.\./(examples/\S+)\):\n\n```\w+\n(.*?)```", text, re.DOTALL)
    assert len(snippets) == text.count("```") // 2 > 0
    for path, snippet in snippets:
        source = (ROOT / path).read_text()
        assert snippet in source or textwrap.indent(snippet, "    ") in source, path
