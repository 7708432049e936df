"""Gives the consumer's tests a database whose clock they can put forward."""

from contextlib import closing

import pytest

from skewlight.store.database import Database
from tests.support.clock import ShiftedClock


@pytest.fixture
def clock():
    return ShiftedClock()


@pytest.fixture
def database(url, clock):
    """The usual database, on a clock that the test can put forward."""
    with closing(Database(url, clock=clock)) as opened:
        yield opened
