"""Checks that `serve` and `console` could start. It asks no running server."""

from collections.abc import Iterator

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt
from bpr_stream.services.server.requirements import check_console_requirements, check_requirements
from bpr_stream.settings import ConsoleSettings, ServeSettings, Settings


def check_serve(settings: Settings) -> Iterator[Finding]:
    """There is a finding for each only where one of its settings is given."""
    if settings.serve.model_fields_set:
        yield attempt("serve", _judge_serve, settings)
    if settings.console.model_fields_set:
        yield attempt("console", _judge_console, settings)


def _judge_serve(settings: Settings) -> Outcome:
    check_requirements(settings)
    return "ok", _listening(settings.serve)


def _judge_console(settings: Settings) -> Outcome:
    check_console_requirements(settings)
    changes = "It changes nothing." if settings.console.read_only else "It may change the shop."
    return "ok", f"{_listening(settings.console)} {changes}"


def _listening(own: ServeSettings | ConsoleSettings) -> str:
    return f"It would listen on {own.host}:{own.port}, and ask for {'the' if own.token else 'no'} token."
