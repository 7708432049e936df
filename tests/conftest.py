from contextlib import closing

import pytest
from hypothesis import settings

import skewlight
from tests.support import models

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# Fixtures import what they need, so that the explainers' tests run on a machine with no servers.


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """A payment model that flags about 3% of rows."""
    folder = tmp_path_factory.mktemp("bundles") / "payments"
    return skewlight.register(
        models.PAYMENTS,
        models.payments(20_000, 0),
        folder,
        name="payments",
        threshold=0.55,
        slice=["shop=west"],
    )


@pytest.fixture(scope="session")
def postgres():
    from tests.support.servers import Postgres

    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def broker():
    from tests.support.broker import Broker

    with closing(Broker()) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/audit.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(url):
    from skewlight.audit.database import Database

    with closing(Database(url)) as opened:
        yield opened


@pytest.fixture
def run(bundle):
    """The payment model's whole path, on SQLite."""
    from benchmarks.replay import pipeline

    with pipeline(bundle) as running:
        yield running
