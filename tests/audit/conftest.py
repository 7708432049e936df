"""Sealed logs that several test modules use."""

from contextlib import closing

import pytest

from harness.running import event
from skewlight.audit import erasure, reviews
from skewlight.store.database import Database
from tests.support.logs import Log


@pytest.fixture
def sqlite_log(bundle, tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        yield Log(database, bundle, tmp_path)


@pytest.fixture
def varied_log(log):
    """Five batches, with a verdict, a label, a context and an erasure."""
    log.add(event("a", context={"amount": 12}), "b", "c").add("d", "e").add("f", "gone")
    reviews.give_verdict(log.database, log.number("a"), "correct", "reviewer", "Checked.")
    erasure.erase(log.database, "gone", "admin")
    log.add(b'{"id": "b", "label": 1}').add("g")
    result = log.verify()
    assert result.problems == []
    assert result.records == 7
    assert result.entries == 4
    assert result.erased == 1
    return log


@pytest.fixture
def reviewed_log(log):
    """Record 1 has a label and two verdicts, of which the latest is "incorrect"."""
    log.add("a", "b", "c").add(b'{"id": "a", "label": 1}')
    for verdict in "correct", "incorrect":
        reviews.give_verdict(log.database, 1, verdict, "reviewer", "Checked.")
        log.seal()
    return log
