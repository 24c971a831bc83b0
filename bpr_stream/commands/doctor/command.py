"""The `doctor` command checks whether the services can work with these settings, and says what to fix."""

import json
from dataclasses import asdict

import click

from bpr_stream.commands.doctor.checks import examine
from bpr_stream.commands.options import with_given
from bpr_stream.errors import BprError
from bpr_stream.store.config.given import Given
from bpr_stream.text.safe import printable

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_given("kafka", "topic", "redis", "prefix")
def doctor(given: Given, as_json: bool) -> None:
    """Check Redis, the stored model, Kafka and the mapping of real messages. Writes nothing."""

    findings = []
    for finding in examine(given):
        findings.append(finding)
        if not as_json:
            status = click.style(f"{finding.status:<8}", fg=_COLOURS.get(finding.status))
            click.echo(f"{status} {finding.check:<12} {printable(finding.text)}")
            for example in finding.examples:
                click.echo(f"{'':<23} {printable(example)}")
    if as_json:
        click.echo(json.dumps([asdict(finding) for finding in findings]))
    failed = dict.fromkeys(finding.check for finding in findings if finding.status == "failed")
    if failed:
        raise BprError(f"These checks failed: {', '.join(failed)}.")
