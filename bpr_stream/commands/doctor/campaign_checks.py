"""Says which campaigns are live, and names each that will not do what it was meant to."""

import time

from bpr_stream.commands.doctor.findings import Finding, worst_of
from bpr_stream.lists.campaign_problems import problems_of
from bpr_stream.lists.eligibility import Eligibility
from bpr_stream.model.model import Model
from bpr_stream.settings import Settings

CHECK = "campaigns"


def check_campaigns(settings: Settings, items: Model | None) -> Finding:
    now = time.time()
    eligibility = Eligibility(items) if items else None
    findings = [Finding(CHECK, "warning", each.text) for each in problems_of(settings, eligibility, now)]
    if findings:
        return worst_of(findings)
    states: dict[str, list[str]] = {"Live": [], "Scheduled": [], "Ended": []}
    for each in settings.lists.campaigns:
        states["Live" if each.is_live(now) else "Scheduled" if now < each.start else "Ended"].append(each.name)
    return Finding(CHECK, "ok", " ".join(f"{state}: {', '.join(names)}." for state, names in states.items() if names))
