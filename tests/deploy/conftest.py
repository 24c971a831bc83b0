import json
import os
import shutil
import subprocess

import pytest

from tests.support import CHECKOUT


@pytest.fixture(scope="session")
def tool():
    """Finds a program where .ci/run puts it, or else on PATH."""
    path = os.pathsep.join([str(CHECKOUT / ".cache" / "tools" / "bin"), os.environ["PATH"]])
    return lambda name: shutil.which(name, path=path) or pytest.skip(f"needs {name}, which .ci/run installs")


@pytest.fixture(scope="session")
def services(tool, tmp_path_factory):
    """The compose file's services as Compose understands them, without this checkout's own settings.env."""
    folder = tmp_path_factory.mktemp("compose")
    shutil.copy(CHECKOUT / "docker-compose.yml", folder)
    command = [tool("docker-compose"), "--profile", "*", "config", "--format", "json"]
    done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace(str(folder), str(CHECKOUT)))["services"]


@pytest.fixture(scope="session")
def dashboard():
    return json.loads((CHECKOUT / "deploy" / "grafana" / "dashboards" / "bpr-stream.json").read_text())
