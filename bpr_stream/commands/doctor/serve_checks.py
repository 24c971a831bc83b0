"""Checks that `serve` could start. It asks no running server."""

from collections.abc import Iterator

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt
from bpr_stream.services.server.requirements import check_requirements
from bpr_stream.settings import Settings


def check_serve(settings: Settings) -> Iterator[Finding]:
    """There is a finding only where a `serve` setting is given."""
    if settings.serve.model_fields_set:
        yield attempt("serve", _judge, settings)


def _judge(settings: Settings) -> Outcome:
    check_requirements(settings)
    serve = settings.serve
    return "ok", f"It would listen on {serve.host}:{serve.port}, and ask for {'the' if serve.token else 'no'} token."
