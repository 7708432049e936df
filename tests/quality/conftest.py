from contextlib import closing

import pytest

from skewlight.store.database import Database
from tests.quality import payments


@pytest.fixture(scope="session")
def validated(tmp_path_factory):
    """The payment model, registered with validation rows."""
    return payments.register(tmp_path_factory.mktemp("bundles") / "validated")


@pytest.fixture
def store(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/quality.db")) as opened:
        yield opened
