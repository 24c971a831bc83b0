"""The decorators of compiled code: a `kernel` is called from Python, and a `step` only from a kernel.

Neither may allocate or return an array. That frees them of reference counting, which would otherwise cost
more than the arithmetic: callers pass scratch space in.
"""

import functools
import hashlib
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable
from numba.misc.appdirs import user_cache_dir

from bpr_stream.compiled.inlining import StepCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from bpr_stream\.([\w.]+) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    for folder in _cache_folders(Path(function.__code__.co_filename)):
        with _caching_only_in(folder), suppress(RuntimeError):  # numba's answer to a folder that it cannot write to
            return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    _warn_of_no_cache()
    return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def step(function: Function) -> Function:
    return cast(Function, register_jitable(forceinline=True, pipeline_class=StepCompiler, **_OPTIONS)(function))


def large_step(function: Function) -> Function:
    """A step that is called, and not copied into each place that uses it."""
    return cast(Function, register_jitable(pipeline_class=StepCompiler, **_OPTIONS)(function))


def entry_point(compiled: Function, *arguments: Any) -> Function:
    """The kernel's machine code for the types of these arguments. Later arguments must have exactly the same types.

    A usual call first finds the type of every array in its arguments, which takes as long as ranking half a list.
    """
    return cast(Function, cast(Any, compiled).compile(tuple(map(numba.typeof, arguments))))


def awaits_caching(compiled: Callable[..., Any]) -> bool:
    """Whether this kernel has a cache, which holds no machine code of it yet."""
    folder = cast(Any, compiled).stats.cache_path
    return bool(folder) and not any(Path(folder).glob(f"*.{compiled.__name__}-*.nbi"))


def sources_of(path: Path) -> set[Path]:
    """The file, and each file of this package that it imports at its top level, directly or through others."""
    found = set[Path]()
    waiting = [path]
    while waiting:
        source = waiting.pop()
        if source not in found and source.is_file():
            found.add(source)
            waiting += (_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in _IMPORT.findall(_read(source)))
    return found


@functools.cache
def _cache_folders(path: Path) -> list[Path]:
    """Where this file's kernels may be cached, best first.

    numba misses edits to a step or a constant in another file, so each state of the sources has its own folder.
    """
    digest = hashlib.sha256(b"".join(map(_read, sorted(sources_of(path)))))
    return [parent / f"kernels-{digest.hexdigest()[:16]}" for parent in _cache_parents()]


def _cache_parents() -> list[Path]:
    parents = [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else []
    parents.append(_PACKAGE / "__pycache__")
    users_cache = Path(user_cache_dir("bpr-stream"))
    if users_cache.is_absolute():  # with no home, it starts with a bare "~"
        parents.append(users_cache)
    return parents


@functools.cache
def _read(path: Path) -> bytes:
    return path.read_bytes()


@contextmanager
def _caching_only_in(folder: Path) -> Iterator[None]:
    """Left to itself, numba would fall back to folders of its own, which keep stale kernels after an upgrade."""
    config = numba.config
    theirs = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR = str(folder)
    config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
    try:
        yield
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = theirs


@functools.cache
def _warn_of_no_cache() -> None:
    tried = " or ".join(map(str, _cache_parents()))
    message = (
        f"Cannot write to {tried}, so every start compiles the kernels again, for half a minute or more. "
        "Set NUMBA_CACHE_DIR to a folder that this user can write to."
    )
    warnings.warn_explicit(message, RuntimeWarning, "bpr-stream", 0)  # unlike `warn`, it prints no line of source
