"""A rolling upgrade from the first release, in either order, with real processes."""

import pytest

from bpr_stream.persist.migrations import newest_format
from tests.support.models import stream
from tests.support.released import released_environment

pytestmark = pytest.mark.long


def click(deployment, user, reader):
    deployment.produce([{"user": user, "item": "i1"}])
    reader.wait_for(lambda: deployment.read_list(user))


@pytest.mark.parametrize("first", ["publish", "train"])
def test_lists_stay_and_no_event_is_lost(deployment, first):
    released = released_environment()
    old = {command: deployment.start(command, env=released) for command in ("train", "publish")}
    deployment.produce([{"user": user, "item": item} for user, item in zip(*stream(500), strict=True)])
    click(deployment, "before", old["publish"])
    deployment.run("hide", "i0", "--wait", env=released)

    assert old[first].stop() == 0
    new = {first: deployment.start(first)}
    new[first].wait_for(new[first].is_ready)
    if first == "train" and newest_format() > 1:
        assert old["publish"].wait() == 1
        assert f"has format {newest_format()}" in old["publish"].stderr
        deployment.produce([{"user": "between", "item": "i1"}])
    else:
        click(deployment, "between", (old | new)["publish"])
    assert deployment.read_list("before")

    second = "train" if first == "publish" else "publish"
    old[second].stop()
    new[second] = deployment.start(second)
    click(deployment, "after", new["publish"])
    new["publish"].wait_for(lambda: deployment.read_list("between"))
    new["train"].wait_for(lambda: deployment.status()["events"] == 503)
    assert new["train"].metric("bpr_model_format") == newest_format()
    assert "i0" not in deployment.read_list("after")["items"]
