"""A weight whose type never occurs, beside a nearly equal type that is dropped."""

import json

import pytest
from click.testing import CliRunner

from bpr_stream import Recommender
from bpr_stream.commands.doctor.mapping_checks import check_mapping
from bpr_stream.commands.main import cli
from bpr_stream.events.erasures import Erasures
from bpr_stream.events.mistyped import MistypedWeights
from bpr_stream.events.overlap import Overlap
from bpr_stream.settings import Settings
from tests.support.orders import ListTrainer, records_of

EVENTS = {"weights": {"view": 1, "purchse": 3}}
MESSAGES = [{"user": "ann", "item": "mug", "event": name} for name in ("view", "purchase")]
MISTAKE = "No event has the type 'purchse', which has a weight, while events of the type 'purchase' are dropped."


def mistakes(weights, *batches):
    watch = MistypedWeights(Settings.parse({"events": {"weights": weights}}))
    for types in batches:
        watch.note(types)
    return watch.mistakes


@pytest.mark.parametrize(
    ("weighted", "dropped"),
    [
        ("purchse", "purchase"),
        ("purchased", "purchase"),
        ("purchasr", "purchase"),
        ("veiw", "view"),
        ("Buy", "buy"),
        ("add-to-cart", "addToCart"),
    ],
)
def test_nearly_equal_types(weighted, dropped):
    assert mistakes({weighted: 1}, [dropped, None])
    assert not mistakes({weighted: 1}, [dropped], [weighted])
    assert not mistakes({weighted: 1, dropped: 0}, [dropped])


@pytest.mark.parametrize(
    ("weighted", "dropped"),
    [
        ("like", "unlike"),
        ("Product Viewed", "Product Reviewed"),
        ("view_item", "view_item_list"),
        ("rating_5", "rating_4"),
        ("4.5", "45"),
        ("1", "-1"),
        ("buy", "bug"),
    ],
)
def test_types_that_only_look_alike(weighted, dropped):
    assert not mistakes({weighted: 1}, [dropped])


def test_doctor_fails():
    finding = check_mapping(Settings.parse({"events": EVENTS}), "events", records_of(MESSAGES), (Overlap(), Erasures()))
    assert (finding.status, MISTAKE in finding.text) == ("failed", True)


@pytest.mark.parametrize("command", ["evaluate", "backfill"])
@pytest.mark.parametrize("paths", ["item", '["item", "items[*]"]'], ids=["columns", "messages"])
def test_the_commands_that_read_files_stop(command, paths, tmp_path, redis_url):
    path = tmp_path / "events.jsonl"
    path.write_text("".join(json.dumps(each) + "\n" for each in MESSAGES))
    settings = ["events.weights={view=1,purchse=3}", f"events.item={paths}", f"redis.url={redis_url}"]
    result = CliRunner().invoke(cli, [command, str(path), *(f"--set={each}" for each in settings)])
    assert (result.exit_code, MISTAKE in str(result.exception)) == (1, True)


def test_the_trainer_warns_once(redis_url, caplog):
    ListTrainer(redis_url, EVENTS, batch_size=1).send(*MESSAGES * 3)
    assert caplog.text.count(MISTAKE) == 1


def test_python_warns():
    with pytest.warns(UserWarning, match="'purchse'"):
        Recommender({"events": EVENTS}).learn(["ann"] * 2, ["mug"] * 2, ["view", "purchase"])
