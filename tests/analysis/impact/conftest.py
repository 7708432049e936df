from contextlib import closing

import pytest

from harness.incidents import StoredTraffic
from skewlight.store.database import Database


@pytest.fixture
def sqlite(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        yield database


@pytest.fixture
def stored(sqlite, bundle):
    """The payment model's ledger, still empty."""
    return StoredTraffic(sqlite, bundle)
