"""The reconciliation accounts for every flagged event, and notices one that is missing."""

from harness.running import event
from skewlight.audit.erasure import erase
from skewlight.audit.reconciliation import reconcile
from skewlight.schema.times import parse_time
from skewlight.store import tables


def test_reconciliation_accounts_for_every_flagged_event(log):
    log.add("a", "a", "b", "gone", event("common", 0.01), event("a", 0.8), event("odd"))
    log.add(event("june", time="2026-06-01T10:30:00Z"), b'{"id": "bad", "time": "2026-06-01"}')
    erase(log.database, "gone", "admin")
    log.add("gone", "c")
    (line,) = reconcile(log.database, None, parse_time("2026-02-01"))["models"]
    # The repeat of "a" changes nothing. The replay of "gone" is flagged, but is not counted.
    expected = {"events": 6, "flagged": 6, "recorded": 4, "erased": 1, "repeated": 0}
    assert line.items() >= (expected | {"suppressed": 1, "rejects": 1, "unaccounted": 0}).items()

    log.execute(tables.records.delete().filter_by(event_id="june"))
    june = reconcile(log.database, parse_time("2026-06-01T00:45:00Z"), parse_time("2026-07-01"))
    assert june["since"] == "2026-06-01T00:00:00Z"
    assert june["balanced"] is False
    assert june["models"][0].items() >= {"flagged": 1, "unaccounted": 1, "rejects": 1}.items()
