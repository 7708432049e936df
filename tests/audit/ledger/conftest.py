import pytest

from skewlight.consumer.sampler import Sampling


@pytest.fixture
def log(log):
    """Only rare predictions get a record."""
    log.sampling = Sampling(1e-9)
    return log


@pytest.fixture
def sqlite_log(sqlite_log):
    sqlite_log.sampling = Sampling(1e-9)
    return sqlite_log
