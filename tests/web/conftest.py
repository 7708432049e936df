"""Fixtures that several of the web tests share."""

from contextlib import closing

import pytest

from harness.web import serving
from skewlight.store.database import Database
from tests.support.logs import Log


@pytest.fixture
def web(log, tmp_path):
    """A client of a server on `log`. The client is signed in as the owner."""
    with serving(log.database, keys=tmp_path / "keys") as client:
        yield client


@pytest.fixture
def small_log(bundle, tmp_path):
    """A sealed log of two records, on SQLite only, in the command line's default file."""
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        yield Log(database, bundle, tmp_path).add("a", "b")
