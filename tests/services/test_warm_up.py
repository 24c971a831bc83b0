"""No kernel is compiled or loaded once a service is at work. Each check needs a process that has run none."""

import os
import subprocess
import sys
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from bpr_stream import Recommender
from bpr_stream.compiled.jit import awaits_caching
from bpr_stream.lists.blends import rank_candidates
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.services.second_compiler import fill_readers_cache
from bpr_stream.services.trainer import service as trainer
from bpr_stream.services.warm_up import compile_for_reader
from bpr_stream.settings import Settings
from tests.support.models import UNTIL_BLOCKS, stream
from tests.support.shop import catalogue


def signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("bpr_stream.")]
    kernels = (each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher))
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}


def check_trainer():
    trainer.warm_up(Settings())
    before, model = signatures(), Recommender()
    model.update_items(catalogue())
    model.learn(*stream(UNTIL_BLOCKS, items=40_000))
    assert model._model.network.size
    assert signatures() == before


def check_reader():
    compile_for_reader(Settings())
    before, model, entries = signatures(), Recommender(), []
    model._learner.learn = lambda batch: entries.append(model._model.describe(batch, 0, np.zeros(0, np.int64), {}))
    model.update_items(catalogue())
    replica = Model(model.settings)
    replica.follow(FeedEntry.from_arrays(entries[0].to_arrays()))
    Lists(replica).make(Query())
    assert replica.attributes.of_items.size
    assert signatures() == before


@pytest.mark.parametrize("check", ["check_trainer", "check_reader"])
def test_warming_up_covers_a_catalogue_and_long_histories(check):
    program = f"from tests.services.test_warm_up import {check}; {check}()"
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=False).returncode == 0


def check_second_compiler():
    stopped = Event()
    stopped.set()
    fill_readers_cache(Settings(), stopped)
    assert awaits_caching(rank_candidates)
    fill_readers_cache(Settings(), Event())
    compile_for_reader(Settings())
    assert (bool(rank_candidates.stats.cache_hits), bool(rank_candidates.stats.cache_misses)) == (True, False)


@pytest.mark.long
def test_a_second_process_compiles_the_readers_kernels_until_it_is_stopped(tmp_path):
    program = "from tests.services.test_warm_up import check_second_compiler; check_second_compiler()"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    finished = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=env, check=False)
    assert finished.returncode == 0
