"""Every public method of `Recommender` has an example that runs, and every public class says what it is for."""

import ast
import doctest
import inspect
from pathlib import Path

import pytest

import bpr_stream
from bpr_stream import Recommender
from tests.support.models import stream
from tests.support.stored import Stored

INTERNAL = {"learn_events"}
METHODS = [name for name, _ in inspect.getmembers(Recommender, callable) if name[0] != "_" and name not in INTERNAL]


def run_examples(documented, names):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(documented), names, documented.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(test, clear_globs=False)
    assert attempted
    assert not failed
    return test.globs


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_example_runs(method, tmp_path, monkeypatch, redis_url):
    monkeypatch.chdir(tmp_path)
    stored = Stored(redis_url)
    stored.learn(*stream(200))
    stored.commit()
    names = run_examples(Recommender, {"Recommender": Recommender, "redis_url": redis_url})
    run_examples(getattr(Recommender, method), names)


def test_every_public_class_has_a_docstring():
    trees = {path: ast.parse(path.read_text()) for path in Path(bpr_stream.__file__).parent.rglob("*.py")}
    classes = [(path, node) for path, tree in trees.items() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert classes
    assert not [(path.name, node.name) for path, node in classes if node.name[0] != "_" and not ast.get_docstring(node)]
