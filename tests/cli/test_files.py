import pytest

from bpr_stream.cli.files import open_files
from bpr_stream.settings import Settings


@pytest.mark.parametrize(("time", "warns"), [("46095.84", True), ("20260314", True), ("2026-03-14", False)])
def test_numbers_that_are_no_unix_times_get_a_warning(tmp_path, capsys, time, warns):
    (path := tmp_path / "clicks.csv").write_text(f"user,item,timestamp\na,b,{time}\n")
    with open_files([path], Settings()):
        assert ("falls in 1970" in capsys.readouterr().err) == warns
