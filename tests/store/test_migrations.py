"""The mechanism of upgrades, tried on formats that are made up here."""

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.errors import StoredModelError
from bpr_stream.model.blend_schema import FEATURES, GATES
from bpr_stream.model.table import Since, dump_parts
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store import formats
from bpr_stream.store.codec import pack
from bpr_stream.store.formats import FORMATS, Blend, Format, newest_format, upgrade
from bpr_stream.store.manifest import FACTORS, FACTS, LEARNER
from tests.support.models import stream
from tests.support.stored import Stored, stored_bytes

NOW, BLEND = newest_format(), FORMATS[-1].blend


@pytest.fixture
def run_as(monkeypatch):
    """Be the version that knows these later formats. With none, be today's."""
    return lambda *later: monkeypatch.setattr(formats, "FORMATS", [*FORMATS, *later])


@pytest.fixture
def old(redis_url):
    """Today's model, with a snapshot and a delta."""
    stored = Stored(redis_url, {"lists": {"sweep_cpu_share": 0}})
    for count in 3000, 5:
        stored.learn(*stream(count, users=200, items=600))
        stored.commit()
    assert len(stored.checkpoints.manifest().layers) == 2
    return stored


def scaled(factor, plus):
    """A step that changes the items' vectors wherever it meets them."""

    def step(arrays):
        name = "item_factors.values"
        return arrays | {name: factor * arrays[name] + plus} if name in arrays else arrays

    return Format(BLEND, step=step)


def vectors(model):
    return model.item_factors.data["values"]


def test_the_newest_format_names_the_blend_of_this_version():
    assert Blend(FEATURES.names, GATES, *FEATURES["trends"].shape) == BLEND, "Add an entry to FORMATS."


def test_the_steps_run_in_turn_and_once_and_the_first_commit_is_a_snapshot(redis_url, old, run_as):
    run_as(scaled(2, 0), scaled(1, 1))
    new = Stored(redis_url)
    assert np.array_equal(vectors(new.state.model), 2 * vectors(old.state.model) + 1)
    assert not new.state.is_stored
    new.commit()
    manifest = new.checkpoints.manifest()
    assert (manifest.format, len(manifest.layers)) == (NOW + 2, 1)
    assert stored_bytes(Stored(redis_url).state) == stored_bytes(new.state)


def test_a_crash_during_an_upgrade_leaves_the_old_checkpoint_whole(redis_url, old, run_as):
    run_as(scaled(2, 0))
    new = Stored(redis_url)
    new.state.commit(new.writer, 0.0)
    new.writer.flush_pages()
    run_as()
    again = Stored(redis_url).state
    assert again.manifest.format == NOW
    assert stored_bytes(again) == stored_bytes(old.state)


def test_weights_and_the_newton_matrix_follow_their_names(old, run_as):
    later = Blend(("fresh", *(name for name in reversed(BLEND.features) if name != "far")), ("focus", "new", "always"))
    run_as(Format(later))
    model, learner = old.state.model, old.state.learner
    before = dump_parts(model.factor_parts | learner.parts, Since.START)
    after = upgrade(before, NOW)

    kept = [later.gates[row] for row in after["blend_weights.rows"]]
    assert (kept, int(after["blend_weights.size"])) == (["always", "focus"], 3)
    rows = [GATES.index(gate) for gate in kept]
    assert after["blend_weights.near"].tolist() == model.blend.linear.data["near"][rows].tolist() != [0, 0]
    assert after["blend_weights.fresh"].tolist() == [0, 0]
    assert after["gates.values"].tolist() == before["gates.values"][rows].tolist()
    assert after["features.fresh"].shape == before["features.near"].shape

    def entry(arrays, blend, *weights):
        return arrays["newton.values"][tuple(map(blend.weights().index, weights))]

    near, trend, fresh = ("always", "near", 0), ("focus", "trends", 2), ("new", "near", 0)
    assert entry(after, later, near, trend) == entry(before, BLEND, near, trend) != 0
    assert (entry(after, later, fresh, fresh), entry(after, later, fresh, near)) == (np.float32(0.3), 0)
    assert after["newton.values"].shape == (len(later.weights()),) * 2


def dumps_of(stored):
    return {name: dump_parts(parts, Since.START) for name, parts in stored.state._sections.items()}


def store(stored, sections):
    stored.writer.open_layer()
    for name, arrays in sections.items():
        stored.writer.add_page(name, pack(arrays))
    stored.writer.commit(stored.state.manifest, snapshot=True)
    stored.writer.flush()


def test_a_model_from_before_a_feature_opens_with_it_at_zero_and_learns_it(redis_url, old, monkeypatch):
    without = BLEND._replace(features=tuple(name for name in BLEND.features if name != "near"))
    monkeypatch.setattr(formats, "FORMATS", [Format(BLEND), Format(without)])
    sections = {name: upgrade(arrays, 1) for name, arrays in dumps_of(old).items()}
    sections = {name: {k: v for k, v in arrays.items() if not k.endswith(".near")} for name, arrays in sections.items()}
    old.state.manifest.format = 2
    store(old, sections)

    formats.FORMATS.append(Format(BLEND))
    new = Stored(redis_url)
    weights = new.state.model.blend.linear.data
    assert not weights["near"].any()
    assert np.array_equal(weights["far"], old.state.model.blend.linear.data["far"])
    new.learn(*stream(500, seed=1))
    assert weights["near"].any()


@pytest.mark.parametrize(
    ("section", "lost"),
    [(FACTS, "aliases."), (FACTS, "items.stage"), (FACTORS, "blend_weights.far"), (LEARNER, "plan.")],
)
def test_a_missing_part_or_field_is_named(redis_url, old, section, lost):
    sections = dumps_of(old)
    sections[section] = {name: array for name, array in sections[section].items() if not name.startswith(lost)}
    store(old, sections)
    with pytest.raises(StoredModelError, match=rf"damaged at the key \S+{section}:\*: it lacks the array {lost}"):
        Stored(redis_url)


def test_a_part_that_a_later_format_adds_starts_empty(redis_url, old, run_as):
    run_as(Format(BLEND, new_parts=("reservoir",)))
    assert len(Stored(redis_url).state.learner.reservoir) == 0 < len(old.state.learner.reservoir)


def new_reader(stored):
    return Reader(stored.settings, stored.client, ReaderMetrics(CollectorRegistry()))


def step_until(reader, condition):
    assert any((reader.step(), condition())[1] for _ in range(100))


def test_a_new_reader_publishes_an_old_checkpoint_and_follows_once_it_is_upgraded(redis_url, old, run_as):
    saved = vectors(old.state.model).copy()
    old.feed(["early"], ["i1"])
    run_as(scaled(2, 0))
    reader = new_reader(old)
    step_until(reader, lambda: old.client.exists("bpr:user:u1"))
    assert "another format" in reader.problem
    assert not old.client.exists("bpr:user:early")
    assert np.array_equal(vectors(reader._loop._replica.model), 2 * saved)

    new = Stored(redis_url)
    reader.step(), reader.step()  # it loads the old checkpoint under its new owner
    new.commit()
    new.feed(["late"], ["i1"])
    step_until(reader, lambda: old.client.exists("bpr:user:late"))
    assert np.array_equal(vectors(reader._loop._replica.model), vectors(new.state.model))


def test_an_old_reader_says_why_it_exits_and_leaves_the_lists(redis_url, old, run_as):
    reader = new_reader(old)
    step_until(reader, lambda: len(old.client.keys("bpr:user:*")) == old.state.model.user_count)
    lists = {key: old.client.get(key) for key in old.client.keys("bpr:user:*")}
    run_as(scaled(2, 0))
    new = Stored(redis_url)
    new.commit()
    new.feed(["late", "u1"], ["i1", "i2"])

    run_as()
    with pytest.raises(StoredModelError, match=f"has format {NOW + 1}"):
        step_until(reader, lambda: False)
    assert {key: old.client.get(key) for key in old.client.keys("bpr:user:*")} == lists
