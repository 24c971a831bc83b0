"""The two decorators of compiled code: a `kernel` is called from Python, and a `step` only from a kernel.

Neither may allocate or return an array. That frees them of reference counting, which would otherwise cost
more than the arithmetic: callers pass scratch space in.
"""

import functools
import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable
from numba.misc.appdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
COMPILED_SOURCES = (
    "records.py",
    *(f"{name}/**/*.py" for name in ["compiled", "state", "blend", "learn", "recommend", "evaluate"]),
)


def _cache_folders() -> list[Path]:
    """Where kernels may be cached, best first.

    numba misses edits to a step in another file, so each state of the compiled sources has its own folder.
    """
    paths = sorted(path for pattern in COMPILED_SOURCES for path in _PACKAGE.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    parents = [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else []
    parents.append(_PACKAGE / "__pycache__")
    if (users_cache := Path(user_cache_dir("bpr-stream"))).is_absolute():  # with no home, it starts with a bare "~"
        parents.append(users_cache)
    return [parent / f"kernels-{digest.hexdigest()[:16]}" for parent in parents]


_CACHE_FOLDERS = _cache_folders()


def kernel(function: Function) -> Function:
    for folder in _CACHE_FOLDERS:
        with _caching_only_in(folder), suppress(RuntimeError):  # numba's answer to a folder that it cannot write to
            return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    _warn_of_no_cache()
    return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def step(function: Function) -> Function:
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


@contextmanager
def _caching_only_in(folder: Path) -> Iterator[None]:
    """Left to itself, numba would fall back to folders of its own, which keep stale kernels after an upgrade."""
    config = numba.config
    theirs = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = str(folder), "UserProvidedCacheLocator"
    try:
        yield
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = theirs


@functools.cache
def _warn_of_no_cache() -> None:
    tried = " or ".join(str(folder.parent) for folder in _CACHE_FOLDERS)
    message = (
        f"Cannot write to {tried}, so every start compiles the kernels again, for half a minute or more. "
        "Set NUMBA_CACHE_DIR to a folder that this user can write to."
    )
    warnings.warn_explicit(message, RuntimeWarning, "bpr-stream", 0)  # unlike `warn`, it prints no line of source
