"""Times each command once, from its start to its end, with cached kernels."""

import time
from functools import partial

from benchmarks.calls.shop import SETTINGS, Shop, Timings, seconds_of
from tests.support.processes import Deployment, Process

_PATIENCE_SECONDS = 900
_CALM_SHARE = 0.4  # of a core; a reader takes less for idle users' lists


def timed(deployment: Deployment, command: str, *arguments, name: str | None = None) -> tuple[str, float]:
    def run() -> None:
        with deployment.command(command, *arguments) as process:
            assert process.wait(_PATIENCE_SECONDS) == 0 or command == "doctor", process.stderr

    return name or f"`{command}`", seconds_of(run)


def before_services(shop: Shop, deployment: Deployment) -> Timings:
    """It leaves the shop's model in Redis, and in `backup.bpr`."""
    options = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    with Process("evaluate", shop.first_rows(shop.events, 100_000)) as process:
        yield "`evaluate`, up to 100,000 events", seconds_of(partial(process.wait, _PATIENCE_SECONDS))
        assert process.wait() == 0, process.stderr
    yield timed(deployment, "backfill", shop.events, "--catalogue", shop.catalogue, *options)
    yield timed(deployment, "backup", shop.folder / "backup.bpr")


def start_services(deployment: Deployment) -> Timings:
    """It returns once the reader has written every list."""
    for command in "train", "publish":
        service = deployment.start(command, settings={"checkpoint.interval_seconds": 10})
        yield f"`{command}`, until ready", seconds_of(partial(service.wait_for, service.is_ready, _PATIENCE_SECONDS))
    service.wait_for(deployment.read_list)
    service.wait_for(partial(_is_calm, service), _PATIENCE_SECONDS)


def _is_calm(reader: Process) -> bool:
    before = reader.metric("process_cpu_seconds_total")
    time.sleep(1)
    return reader.metric("process_cpu_seconds_total") - before < _CALM_SHARE


def beside_services(shop: Shop, deployment: Deployment) -> Timings:
    run = partial(timed, deployment)
    folder = shop.folder
    item = shop.item()
    wait = "--wait", "--timeout", _PATIENCE_SECONDS
    yield run("status")
    yield run("models")
    yield run("doctor")
    yield run("dead-letters")
    yield run("report")
    yield run("recommend", shop.user())
    yield run("recommend", shop.user(), "--where", "brand=b1", name="`recommend --where`")
    yield run("explain", shop.user())
    yield run("explain", "--product", item, name="`explain --product`")
    yield run("catalogue show", item)
    yield run("export", folder / "vectors.npz")
    yield run("export-lists", folder / "lists.parquet")
    yield run("config show")
    yield run("send", "--click", shop.user(), item, name="`send --click`")
    yield run("hide", item, *wait, name="`hide --wait`")
    yield run("merge", shop.user(), "--from", shop.user(), *wait, name="`merge --wait`")
    yield run("erase", shop.user(), *wait, name="`erase --wait`")
    yield run("show", item)


def changes(shop: Shop, deployment: Deployment) -> Timings:
    """These come last, as they give the services work that would slow any other call."""
    run = partial(timed, deployment)
    folder = shop.folder
    settings_file = folder / "shop.toml"
    settings_file.write_text(
        deployment.run("config show").stdout + '\n[campaigns.sale]\nwhere.brand = "b7"\nboost = 2\n'
    )
    yield run("config apply", settings_file)
    yield run("config undo")
    yield run("config unset", "limits.max_items")
    yield run("experiment start", "spring", "--arm", "popular=50", "--arm", "model=50")
    yield run("experiment list")
    yield run("experiment report", "spring")
    yield run("experiment stop", "spring")
    yield run("experiment delete", "spring")
    yield run("restore", folder / "backup.bpr", "--as", "copy")
    yield run("drop", "copy", "--yes")
    yield run("promote", "default", "--force")
    yield run("send", shop.first_rows(shop.events, 100_000), name="`send`, up to 100,000 events")
    yield run("catalogue load", shop.first_rows(shop.catalogue, 100_000), name="`catalogue load`, up to 100,000 items")
