"""The release of format 5, taken from the repository's history, for tests of upgrades."""

import io
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

COMMIT = "0db5fe9"
_ROOT = Path(__file__).parents[2]


def released_environment():
    """The variables under which `python -m bpr_stream` is that release."""
    folder = _ROOT / ".cache" / f"release-{COMMIT}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", COMMIT, "bpr_stream"], cwd=_ROOT, capture_output=True)
        assert not archive.returncode, f"This clone lacks the commit {COMMIT}. Run `git fetch --unshallow`."
        folder.parent.mkdir(exist_ok=True)
        unpacked = Path(tempfile.mkdtemp(dir=folder.parent))
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(unpacked, filter="data")
        with suppress(OSError):  # another worker was first
            unpacked.rename(folder)
    return {"PYTHONPATH": folder, "PYTHONSAFEPATH": 1}
