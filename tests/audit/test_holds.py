"""A legal hold blocks erasure, must cover something, and cannot be lifted unnoticed."""

import pytest
import sqlalchemy as sa

from harness.running import audit_log, event
from skewlight import SkewlightError
from skewlight.audit import holds
from skewlight.audit.erasure import BlockedByHold, erase
from skewlight.audit.retention import Retention
from skewlight.audit.retention_periods import RetentionPeriods
from skewlight.schema.times import parse_time
from skewlight.store import tables
from skewlight.store.status import read_rejects
from tests.audit.damage import CHANGE_KEY, DROP_INDEX
from tests.audit.personal_data import PAYMENT_ID, PERSONS_ID, personal_messages, secrets_left
from tests.support.tampering import tampering


def test_a_legal_hold_blocks_erasure_and_retention(log):
    log.add(
        *personal_messages(), event("june", time="2026-06-01T10:00:00Z"), "free", b'{"id": "junk"'
    )
    june = holds.HoldScope(
        model="payments", since=parse_time("2026-06-01"), until=parse_time("2026-07-01")
    )
    by_id = holds.place(log.database, holds.HoldScope(id=PERSONS_ID), "counsel", "Case 1")
    by_period = holds.place(log.database, june, "counsel", "Case 2")
    for event_id, hold in (PERSONS_ID, by_id), ("june", by_period):
        with pytest.raises(BlockedByHold, match=f"Legal hold {hold} "):
            erase(log.database, event_id, "admin")
    assert log.sweep(1e-3).event_ids() == [PERSONS_ID, "june"]
    holds.release(log.database, by_period, "counsel", "Settled")
    assert log.sweep(1e-3).event_ids() == [PERSONS_ID]
    assert len(list(read_rejects(log.database))) == 3
    holds.release(log.database, by_id, "counsel", "Settled")
    assert log.sweep(1e-3).event_ids() == []
    assert secrets_left(log) == []
    assert log.problems() == ""
    with pytest.raises(SkewlightError, match="no hold"):
        holds.release(log.database, by_id, "counsel", "")


@pytest.mark.parametrize(
    "pasted", [f"{PAYMENT_ID} ", f"\t{PAYMENT_ID}\r\n", f"\ufeff{PAYMENT_ID}\u00a0\u200b"]
)
def test_a_hold_on_a_padded_id_protects_its_record(sqlite_log, pasted):
    database = sqlite_log.add(PAYMENT_ID).database
    holds.place(database, holds.HoldScope(id=pasted), "counsel", "Case 1")
    with pytest.raises(BlockedByHold):
        erase(database, PAYMENT_ID, "admin")


def test_a_hold_that_would_protect_nothing_is_refused(log):
    database = log.add(PAYMENT_ID, "padded ", "padded", b'{"id": "rejected"').database
    for scope in (
        holds.HoldScope(id="paymnet-5980"),
        holds.HoldScope(id=" "),
        holds.HoldScope(PAYMENT_ID, until=1.0),
    ):
        with pytest.raises(SkewlightError, match="would protect nothing"):
            holds.place(database, scope, "counsel", "Case 1")
    assert log.execute(sa.select(tables.entries).filter_by(kind="hold")) == []
    for event_id in "padded ", "rejected":
        holds.place(database, holds.HoldScope(id=event_id), "counsel", "Case 1")
    holds.place(database, holds.HoldScope(id="next-week "), "counsel", "Case 1", in_advance=True)
    log.add("next-week").sweep(1e-3, log.keys)
    assert log.event_ids() == ["next-week", "padded "]
    with pytest.raises(BlockedByHold):
        erase(database, "rejected", "admin")


def test_editing_the_tables_cannot_lift_a_hold(reviewed_log):
    database = reviewed_log.database
    hold = holds.place(database, holds.HoldScope(id="b"), "counsel", "Case 1")
    reviewed_log.seal()
    deletion = f"DELETE FROM entries WHERE id = {hold}"
    forged_release = (
        "INSERT INTO entries (id, kind, actor, made_at, facts, commitment, salt, note) SELECT 99, "
        f"""'release', actor, 0, '{{"hold"\\:{hold}}}', commitment, salt, note FROM entries """
        f"WHERE id = {hold}"
    )
    for statements in [
        [CHANGE_KEY],
        [deletion],
        [deletion, DROP_INDEX],
        [f"UPDATE entries SET kind = 'alert' WHERE id = {hold}"],
        [f"UPDATE entries SET facts = replace(facts, 'null', '\"2001-01-01\"') WHERE id = {hold}"],
        [forged_release],
    ]:
        with tampering(reviewed_log, *statements):
            assert not reviewed_log.verify().intact
            with pytest.raises(BlockedByHold):
                erase(database, "b", "admin", keys=reviewed_log.keys)
            Retention(database, RetentionPeriods(1e-3), reviewed_log.keys).step()
            assert ("b", 0) in audit_log(database), statements
    reviewed_log.execute(sa.text(deletion))
    holds.release(database, hold, "counsel", "Settled", reviewed_log.keys)
    assert erase(database, "b", "admin", keys=reviewed_log.keys)["records"] == 1
