"""Makes the manual's pictures of the two reports and the console, from made-up data. It needs `chromium` on PATH."""

import csv
import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import IMAGES
from bpr_stream.commands.main import cli
from bpr_stream.demo.shop import SHOP_TYPES, shop_events, shop_item, shop_item_ids
from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.experiments.page import render
from bpr_stream.experiments.report import make_report
from bpr_stream.model.plans import Plan
from bpr_stream.records import Arm
from bpr_stream.settings import Settings
from tests.support.browser import Browser, launched
from tests.support.processes import Process

START_SECONDS = 1_772_323_200
DAY_SECONDS = 86_400


def write_evaluation(page: Path) -> None:
    """Ten weeks of the demo's shop."""
    events = shop_events(12_000, shoppers=900)
    types = np.random.default_rng(0).choice(["view", "cart", "purchase"], len(events), p=[0.8, 0.13, 0.07])
    times = START_SECONDS + 500 * np.arange(len(events))
    log = page.with_name("events.csv")
    catalogue = page.with_name("items.csv")
    with log.open("w") as file:
        rows = zip(events.users, events.items, types, times, strict=True)
        csv.writer(file).writerows([("user", "item", "event", "timestamp"), *rows])
    with catalogue.open("w") as file:
        items = (shop_item(item).values() for department in shop_item_ids() for item in department)
        csv.writer(file).writerows([SHOP_TYPES, *items])
    options = f"--catalogue={catalogue}", f"--report={page}", "--set=lists.repeats=true"
    cli(["evaluate", str(log), *options], standalone_mode=False)


def write_experiment(page: Path) -> None:
    """Three weeks, in which the second arm's users order 14% more often."""
    random = np.random.default_rng(1)
    users = 96_412
    started_ms = 1000 * START_SECONDS
    length_ms = 21_000 * DAY_SECONDS
    arms = random.integers(2, size=users).astype(np.int32)
    orders = random.poisson(0.09 * random.gamma(0.6, 1 / 0.6, users) * (1 + 0.14 * arms)).astype(float)
    sales = (orders * random.lognormal(3.8, 0.6, users)).round(2)
    plan = Plan("spring", (Arm("popular", 50), Arm("model", 50)), "value", started_ms)
    joined_ms = started_ms + np.sort(random.integers(length_ms, size=users))
    outcomes = Outcomes(plan, arms, joined_ms, orders, {}, {"purchase": sales}, started_ms + length_ms, orders=orders)
    report = make_report(outcomes, "value", Settings.parse({"lists": {"together": True}}))
    page.write_text(render(report, outcomes), "utf-8")


def picture_console(chromium) -> None:
    """The preview of a boost, in the demo's shop."""
    with Process("demo", "--keep") as demo:
        url = demo.wait_for(lambda: re.search(r"Console +(\S+)", demo.stdout))[1]
        fields = (
            "name=alder-week&where_field=brand&where_test=any&where_value=Alder&boost=3&seen=&for=user&for=trending"
        )
        page = Browser(chromium).open(f"{url}/campaigns/preview?{fields}")
        box = page.locator(".sample").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": 1280, "height": box["y"] + box["height"] + 11}
        page.screenshot(path=IMAGES / "console.png", full_page=True, clip=clip)
        demo.stop()


def main() -> None:
    pictures = ("report", write_evaluation, "Recall over time"), ("experiment", write_experiment, "What each arm's")
    with tempfile.TemporaryDirectory() as folder, launched() as chromium:
        for name, write, first_left_out in pictures:
            path = Path(folder) / f"{name}.html"
            write(path)
            page = Browser(chromium).open(path)
            end = page.get_by_role("heading", name=first_left_out).bounding_box()["y"]
            clip = page.locator("body").bounding_box() | {"height": end - 12}
            page.screenshot(path=IMAGES / f"{name}.png", full_page=True, clip=clip)
        picture_console(chromium)


if __name__ == "__main__":
    main()
