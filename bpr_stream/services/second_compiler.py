"""Compiles the reader's kernels in a second process, while the trainer in this one compiles its own.

numba compiles in one thread at a time, so a first start of `run` would otherwise take as long as both together.
"""

import logging
import subprocess
import sys
from threading import Event

from bpr_stream.compiled.jit import awaits_caching
from bpr_stream.lists.blends import rank_candidates
from bpr_stream.services.warm_up import compile_for_reader
from bpr_stream.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


def fill_readers_cache(settings: Settings, stop: Event) -> None:
    """If the second process fails, the reader compiles for itself, and reports the cause."""
    if settings.model.kind != "context" or not awaits_caching(rank_candidates):
        return
    log.info("The reader is compiling its kernels. Later starts find them in the cache.")
    command = [sys.executable, "-P", "-m", __name__, str(settings.model.factors)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as compiler:
        while compiler.poll() is None:
            if stop.wait(_POLL_SECONDS):
                compiler.kill()
                break


if __name__ == "__main__":
    compile_for_reader(Settings().replace({"model.factors": int(sys.argv[1])}))
