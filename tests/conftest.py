"""Fixtures that tests of many folders use."""

import logging
from contextlib import closing

import pytest
from hypothesis import settings

import skewlight
from tests.support import models

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# Fixtures import what they need, so that the explainers' tests run on a machine with no servers.


@pytest.fixture(autouse=True)
def default_log_levels():
    """Undo the log levels that a command set in an earlier test, which would hide warnings."""
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("skewlight").setLevel(logging.NOTSET)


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
    from harness.servers import Postgres

    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    from harness.servers import Minio

    with closing(Minio()) as server:
        yield server


@pytest.fixture(scope="session")
def broker():
    from harness.broker import Broker

    with closing(Broker()) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/audit.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(url):
    from skewlight.store.database import Database

    with closing(Database(url)) as opened:
        yield opened


@pytest.fixture
def run(bundle):
    """The payment model's whole path, on SQLite."""
    from harness.pipeline import pipeline

    with pipeline(bundle) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    from harness.servers import program

    path = program("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path)) as chromium,
    ):
        yield chromium


@pytest.fixture(scope="session", autouse=True)
def _private_settings_folder(tmp_path_factory):
    """The keys of PostgreSQL logs go there by default."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))
        yield


@pytest.fixture
def log(database, bundle, tmp_path):
    from tests.support.logs import Log

    return Log(database, bundle, tmp_path)
