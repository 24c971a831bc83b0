"""Finds a Redis server program, or installs conda-forge's build of Valkey into the user's cache folder."""

import os
import shutil
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from bpr_stream.demo.embedded.process import ServerProcess
from bpr_stream.errors import ServerError

_VALKEY_VERSION = "9.1"
_INSTALL_BY_HAND = "install Redis or Valkey (`apt install redis-server`, `brew install valkey`)"


def find_or_install_server(announce: Callable[[str], None]) -> Path:
    """The server on PATH, else the one in the cache. `announce` is called only before a download."""
    if os.name != "posix":
        raise ServerError("Redis runs on Linux and macOS only. On Windows, run this command in WSL.")
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if found:
        return Path(found).absolute()  # not resolved: the program goes by the name of its symbolic link
    if not (find_spec("platformdirs") and find_spec("rattler")):
        raise ServerError(
            f"Neither redis-server nor valkey-server is on PATH. Either {_INSTALL_BY_HAND}, "
            "or reinstall bpr-stream with its `demo` extra, which downloads one."
        )
    import platformdirs

    prefix = platformdirs.user_cache_path("bpr-stream") / f"valkey-{_VALKEY_VERSION}"
    program = prefix / "bin" / "valkey-server"
    if not program.exists():
        announce(f"No Redis on PATH: downloading Valkey from conda-forge (17 MB, once) into {prefix}")
        try:
            _install(prefix, program)
        except OSError as error:
            raise ServerError(
                f"Cannot install Valkey into {prefix}: {error}. "
                f"Check the network and that folder and try again, or {_INSTALL_BY_HAND}."
            ) from error
    return program


def _install(prefix: Path, program: Path) -> None:
    """Build beside `prefix` and rename, so that an interrupted install is never taken for a whole one."""
    import fcntl

    prefix.parent.mkdir(parents=True, exist_ok=True)
    staging = prefix.with_name(f"{prefix.name}.partial")
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if program.exists():  # another process held the lock, and did the work
            return
        for leftover in (staging, prefix):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            staging.mkdir()
            _download(staging)
            (staging / "prefix").rename(prefix)  # safe: the program finds its libraries by a relative path
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(folder: Path) -> None:
    script = Path(__file__).with_name("download.py")
    # -P keeps the script's neighbours, such as redis.py, off the import path.
    child = ServerProcess([sys.executable, "-P", str(script), f"valkey-server={_VALKEY_VERSION}"], folder)
    status = child.wait()
    if status:
        raise OSError(child.read_log().strip().rstrip(".") or f"the download ended with status {status}")
