"""The two decorators of compiled code: a `kernel` is called from Python, and a `step` only from a kernel.

Neither may allocate or return an array. That frees them of reference counting, which would otherwise cost
more than the arithmetic: callers pass scratch space in.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_COMPILED_SOURCES = (
    "records.py",
    *(f"{name}/*.py" for name in ["compiled", "state", "blend", "learn", "recommend", "evaluate"]),
)


def _cache_folder() -> str:
    """numba misses edits to a step in another file, so each state of the compiled sources has its own cache."""
    paths = sorted(path for pattern in _COMPILED_SOURCES for path in _PACKAGE.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    return str(Path(numba.config.CACHE_DIR or _PACKAGE / "__pycache__", f"kernels-{digest.hexdigest()[:16]}"))


_CACHE_FOLDER = _cache_folder()


def kernel(function: Function) -> Function:
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = theirs


def step(function: Function) -> Function:
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
