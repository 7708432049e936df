"""Retention erases old data, and keeps only that same event from being stored again."""

from harness.running import event
from skewlight.audit import reviews
from skewlight.store.database import Database
from tests.audit.personal_data import PERSONS_ID, personal_messages, secrets_left
from tests.support.clock import ShiftedClock
from tests.support.logs import Log


def test_retention_erases_what_is_old_and_leaves_its_id_usable(url, bundle, tmp_path, request):
    clock = ShiftedClock()
    log = Log(Database(url, clock=clock), bundle, tmp_path)
    request.addfinalizer(log.database.close)
    log.add(*personal_messages(), b'{"id": "customer-7-unsampled", "label": 0}')
    reviews.give_verdict(log.database, log.number(PERSONS_ID), "unsure", "reviewer", "Secret note")
    # After a day, the unmatched label would expire without any help from retention.
    clock.advance(3_600)
    log.add(event("new", time=clock.now())).sweep(3_600)
    assert log.event_ids() == ["new"]
    assert secrets_left(log) == []
    assert log.problems() == ""
    log.add(personal_messages()[0], event("later", time=clock.now()))
    assert log.event_ids() == ["later", "new"]
    assert PERSONS_ID in log.add(event(PERSONS_ID, time="2030-01-01")).event_ids()
