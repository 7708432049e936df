"""Files with users' data are for their owner alone, even under the most generous umask."""

import os
import stat

import pytest
from click.testing import CliRunner

import skewlight
from skewlight.cli.main import main
from skewlight.tables.private_files import write_private
from tests.support import models


@pytest.fixture(autouse=True)
def _generous_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_an_existing_file_becomes_private_and_a_pipe_stays_as_it_is(tmp_path):
    path = tmp_path / "old"
    path.write_text("something longer")
    write_private(path, b"new")
    assert (path.read_bytes(), mode(path)) == (b"new", 0o600)

    pipe = tmp_path / "pipe"
    os.mkfifo(pipe, 0o666)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_private(pipe, b"through")
        assert (reader.read(), mode(pipe)) == (b"through", 0o666)


def test_bundles_and_reports_are_private(tmp_path):
    table = models.payments(1_000, 0)
    folder = tmp_path / "bundle"
    skewlight.register(models.PAYMENTS, table, folder, keep_rows=True)
    table.to_csv(tmp_path / "table.csv", index=False)
    report = tmp_path / "report.html"
    arguments = ["report", str(folder), str(tmp_path / "table.csv"), "--out", str(report)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    for path in report, folder, *folder.rglob("*"):
        assert mode(path) == (0o700 if path.is_dir() else 0o600), path
