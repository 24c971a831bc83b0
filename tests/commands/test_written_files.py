"""A command that fails while it writes a file leaves the earlier file whole."""

import resource
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from tests.support.models import stream
from tests.support.stored import Stored


@contextmanager
def files_limited_to(size_bytes):
    """A write past that size fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("command", "name"), [("export", "items.npz"), ("export-lists", "lists.csv"), ("backup", "shop.bpr")]
)
def test_a_full_disk_leaves_the_earlier_file(redis_url, tmp_path, command, name):
    stored = Stored(redis_url)
    stored.learn(*stream(500))
    stored.commit()
    path = tmp_path / name
    arguments = [command, str(path), "--redis", redis_url]
    assert CliRunner().invoke(cli, arguments, catch_exceptions=False).exit_code == 0
    earlier = path.read_bytes()
    with files_limited_to(len(earlier) // 2):
        error = CliRunner().invoke(cli, arguments).exception
    assert isinstance(error, InputError)
    assert "Cannot write" in str(error)
    assert path.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [path]
