"""The results: what each row earns, and the experiments with their verdicts."""

from typing import NamedTuple

from markupsafe import Markup

from bpr_stream.attribution import page as rows_page
from bpr_stream.attribution.figures import MOST_DAYS
from bpr_stream.attribution.report import DEFAULT_DAYS
from bpr_stream.commands.console.conditions import to_number
from bpr_stream.commands.console.pages import Fields, Page, Redirect, link, message, whole_number
from bpr_stream.commands.console.screens.products import list_names
from bpr_stream.commands.console.shop import Shop
from bpr_stream.commands.console.slow import Reading
from bpr_stream.commands.experiment import end_experiment, start_experiment
from bpr_stream.errors import InputError
from bpr_stream.experiments import page as experiment_page
from bpr_stream.experiments.ledger import outcomes_of
from bpr_stream.experiments.report import Report, make_report
from bpr_stream.model.plans import Plan, check_arms, check_name
from bpr_stream.records import HOLDOUT, Arm
from bpr_stream.store.experiments import read_every_ledger
from bpr_stream.store.row_figures import read_row_report
from bpr_stream.store.stored_model import StoredModel

_PERIODS = (1, DEFAULT_DAYS, 30, MOST_DAYS)
_ARMS = {"model": "Our lists", "popular": "Bestsellers", "trending": "Trending", HOLDOUT: "No recommendations"}
_USUAL_ARMS = (("popular", "50"), ("model", "50"), ("", ""), ("", ""))


class ShownExperiment(NamedTuple):
    """An experiment's report, and the same as a part of a page."""

    report: Report
    html: Markup


def rows(shop: Shop, fields: Fields) -> Page:
    days = whole_number(fields, "days", DEFAULT_DAYS)
    stored = shop.stored()
    reading = shop.row_report.get((stored.name, days), lambda: read_row_report(stored, days))
    html = Markup(rows_page.render(reading.value, None, is_part=True)) if reading.value else None
    return Page("rows", {"days": days, "periods": _PERIODS, "reading": reading, "html": html})


def experiments(shop: Shop, fields: Fields) -> Page:
    return _experiments(shop, fields)


def experiment(shop: Shop, fields: Fields) -> Page:
    name = fields.get("name", "")
    plans = _plans(shop)
    plan = next((each for each in plans if each.name == name), None)
    if not plan:
        return message("There is no such experiment", "It may have been deleted, or belong to another model.", 404)
    return Page("experiment", {"plan": plan, "reports": _reports(shop, plans)})


def start(shop: Shop, fields: Fields) -> Page | Redirect:
    try:
        name = check_name(fields.get("name", "").strip())
        chosen = zip(fields.getlist("arm"), fields.getlist("share"), strict=False)
        arms = check_arms([Arm(arm, to_number(share, "A group's share")) for arm, share in chosen if arm])
        if any(plan.stopped_ms is None for plan in _plans(shop)):  # the checkpoint may not have it yet
            raise InputError("Someone else has just started an experiment, and only one can run at a time.")
        start_experiment(shop.stored().settings, name, arms, wait=False, timeout=0)
    except ValueError as error:
        return _experiments(shop, fields, str(error))._replace(status=422)
    is_done = shop.comes_true(lambda model: any(plan.name == name for plan in model.enrolment.plans))
    return Redirect(link("/results/experiments", done="started" if is_done else "sent"))


def stop(shop: Shop, fields: Fields) -> Redirect:
    name = fields.get("name", "")
    end_experiment(shop.stored().settings, "stop_experiment", name, wait=False, timeout=0)
    is_done = shop.comes_true(lambda model: all(plan.stopped_ms for plan in model.enrolment.plans if plan.name == name))
    return Redirect(link("/results/experiments", done="stopped" if is_done else "sent"))


def _experiments(shop: Shop, fields: Fields, error: str | None = None) -> Page:
    plans = _plans(shop)
    stored = shop.stored()
    with shop.shards() as shards:
        arms = _ARMS | {f"list:{name}": f"The list {name}" for name in list_names(shards.first.model, "user") if name}
    arms |= {f"model:{name}": f"The model {name}" for name in stored.every_shard() if name != stored.name}
    variables = {
        "plans": plans[::-1],
        "reports": _reports(shop, plans),
        "arms": arms,
        "chosen": list(zip(fields.getlist("arm"), fields.getlist("share"), strict=False)) or _USUAL_ARMS,
        "name": fields.get("name", ""),
        "goal": stored.settings.experiment.goal,
        "error": error,
    }
    return Page("experiments", variables)


def _plans(shop: Shop) -> list[Plan]:
    with shop.shards() as shards:
        return list(shards.first.model.enrolment.plans)


def _reports(shop: Shop, plans: list[Plan]) -> Reading[dict[str, ShownExperiment]]:
    stored = shop.stored()
    return shop.experiments.get((stored.name, *plans), lambda: _read_reports(stored) if plans else {})


def _read_reports(stored: StoredModel) -> dict[str, ShownExperiment]:
    found = {}
    for name, ledgers in read_every_ledger(stored).items():
        outcomes = outcomes_of(ledgers)
        report = make_report(outcomes, outcomes.plan.goal, stored.settings)
        found[name] = ShownExperiment(report, Markup(experiment_page.render(report, outcomes, is_part=True)))
    return found
