"""The log's index answers from a few rows, and is built again when it is damaged."""

import sqlalchemy as sa

from skewlight.audit.sealing import seal_check
from skewlight.audit.sealing.log_index import LogIndex
from skewlight.store import tables
from tests.audit.damage import DROP_INDEX
from tests.support.logs import state_of


def test_a_missing_or_damaged_index_is_built_again(reviewed_log, monkeypatch):
    monkeypatch.setattr(seal_check, "_SMALL_LOG_MEMBERS", 0)
    for statement in DROP_INDEX, "DELETE FROM log_index":
        reviewed_log.execute(sa.text(statement))
        assert state_of(reviewed_log, 1) == "waiting"
        assert state_of(reviewed_log.seal(), 1) == "sealed"
    reviewed_log.execute(tables.log_index.delete().filter_by(level=0, position=0))
    assert state_of(reviewed_log, 1) == "broken"
    assert "index was changed" in reviewed_log.problems()
    assert state_of(reviewed_log.add("d"), 1) == "sealed"
    assert reviewed_log.problems() == ""


def test_the_index_finds_far_apart_records_by_reading_a_few_rows(log):
    log.add("a")
    sealed = {1, 255, 256, 8_191, 8_192, 262_144, 1_000_000, 2**40}
    index = LogIndex()
    for number in sealed:
        index.add_member(number)
    with log.database.write() as transaction:
        index.save(transaction, log.keys.checkpoint(), log.keys.private())
    with log.database.read() as transaction:
        stored = LogIndex.open(transaction, log.keys.checkpoint(), log.trusted)
        statements = []
        sa.event.listen(transaction, "before_execute", lambda *call: statements.append(call))
        assert stored.is_sealed(1_000_000)
        assert len(statements) == 3
        nearby = {number + step for number in sealed for step in (-1, 0, 1)}
        assert set(filter(stored.is_sealed, nearby)) == sealed
