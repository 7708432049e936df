"""An erasure reaches every batch and file of the ledger, whatever else is going on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from skewlight import SkewlightError
from skewlight.audit import entries, holds, ledger_erasure
from skewlight.audit.erasure import BlockedByHold, erase
from skewlight.audit.ledger_erasure import ErasureUnfinished
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.schema.times import parse_time
from skewlight.service.ledger_role import LedgerRole
from skewlight.store import tables
from skewlight.store.database import Database, WriteConflict
from skewlight.store.ledger import location, parts
from skewlight.store.ledger.file_stores import FolderStore
from skewlight.store.ledger.reading import Ledger
from skewlight.store.ledger.rewriting import Rewrite
from skewlight.store.status import read_status
from tests.audit.ledger.ledgers import common, label, stored_ids

PERSON = "person-7"
PERSONAL = common(PERSON, context={"street": "Secret Street"})


def logged(log):
    with log.database.read() as transaction:
        return entries.read(transaction, entries.ADMINISTRATIVE, 50)[::-1]


def problem_kinds(log):
    return {problem["kind"] for problem in read_status(log.database)[0]["problems"]}


def test_an_unsampled_id_leaves_files_batches_and_labels_and_stays_out(log):
    messages = [
        PERSONAL,
        label(PERSON, time="2026-01-02"),
        common(PERSON, time="2026-03-01", label=0),
        label(PERSON, time="2025-01-01"),
        label(PERSON, index=3),
    ]
    log.add(common("a"), *messages[:2], label("a")).fold().add(*messages[2:4], common("b"))
    log.feed_bytes(messages[4])
    assert log.event_ids() == []

    counts = erase(log.database, PERSON, "admin", f"Asked for by {PERSON}")
    assert (counts["predictions"], counts["labels"]) == (2, 4)
    assert PERSON.encode() not in log.everything()
    assert b"Secret" not in log.everything()
    assert stored_ids(log) == ["a", "b"]
    assert stored_ids(log, "label") == ["a"]
    assert log.seal().problems() == ""
    assert [entry["kind"] for entry in logged(log)] == ["key", "erasure"]
    assert len(logged(log)[-1]["files_added"]) == 2

    events = read_status(log.database)[0]["events"]
    log.add(common("c"), *messages, common(PERSON, time="2026-09-09")).fold()
    assert PERSON.encode() not in log.everything()
    assert read_status(log.database)[0]["events"] == events + 1
    assert log.problems() == ""


def test_holds_cover_predictions_that_have_no_record(log):
    log.add(PERSONAL, common("june", time="2026-06-10"), common("free")).fold()
    june = holds.HoldScope(since=parse_time("2026-06-01"), until=parse_time("2026-07-01"))
    with pytest.raises(SkewlightError, match="would protect nothing"):
        holds.place(log.database, holds.HoldScope(PERSON, since=june.since), "counsel", "Case")
    holds.place(log.database, holds.HoldScope(f" {PERSON}"), "counsel", "Case")
    holds.place(log.database, june, "counsel", "Case")
    for event_id in PERSON, "june":
        with pytest.raises(BlockedByHold):
            erase(log.database, event_id, "admin")
    erase(log.database, "free", "admin")
    assert stored_ids(log) == ["june", PERSON]
    assert log.seal().problems() == ""


def test_intake_goes_on_while_files_are_rewritten(sqlite_log, monkeypatch):
    """The id even comes again at that moment, and folding takes its file away."""
    log = sqlite_log.add(PERSONAL, common("a")).fold()
    write = FolderStore.write

    def write_during_intake(store, name, content):
        monkeypatch.undo()
        log.add(common("b")).fold().add(common(PERSON, time="2026-02-01"))
        write(store, name, content)

    monkeypatch.setattr(FolderStore, "write", write_during_intake)
    assert erase(log.database, PERSON, "admin")["predictions"] == 2
    assert stored_ids(log) == ["a", "b"]
    assert log.seal().problems() == ""


def test_a_file_that_folding_is_writing_is_gone_when_the_erasure_returns(sqlite_log, monkeypatch):
    log = sqlite_log.add(PERSONAL, common("a"))
    is_writing = threading.Event()
    write = FolderStore.write

    def slow_write(store, name, content):
        is_writing.set()
        while not log.execute(sa.select(tables.tombstones)):
            log.database.clock.sleep(0.01)
        log.database.clock.sleep(0.2)
        write(store, name, content)

    monkeypatch.setattr(FolderStore, "write", slow_write)
    with ThreadPoolExecutor(1) as pool:
        folding = pool.submit(LedgerFolder(log.database).step, final=True)
        is_writing.wait()
        erase(log.database, PERSON, "admin")
        assert log.execute(sa.select(tables.ledger_files)) == []
        folding.result()
    assert stored_ids(log) == ["a"]


def test_the_leftovers_of_a_dead_writer_are_erased_and_a_slow_one_writes_nothing(log, monkeypatch):
    monkeypatch.setattr(ledger_erasure, "WRITER_SECONDS", 0.1)
    with log.add(PERSONAL, common("a")).database.read() as transaction:
        batch = parts.overlapping(transaction, None, "predictions")[0]
    rows = Ledger(log.database).read(batch)
    dead, slow = Rewrite(log.database), Rewrite(log.database)
    dead.remove(batch)
    dead.add_file(batch.model_id, "predictions", rows, True)
    assert log.problems() == ""
    erase(log.database, PERSON, "admin")
    slow.remove(batch)
    with pytest.raises(WriteConflict):
        slow.add_file(batch.model_id, "predictions", rows, True)
    assert stored_ids(log) == ["a"]
    assert log.seal().problems() == ""


def test_an_erasure_does_not_restart_the_monitor(sqlite_log):
    log = sqlite_log.add("rare", common("a"))
    revisions = log.execute(sa.select(tables.monitors.c.revision))
    erase(log.database, "rare", "admin")
    assert log.execute(sa.select(tables.monitors.c.revision)) == revisions


def test_a_failed_object_store_loses_nothing_and_its_erasure_is_finished_later(sqlite_log, minio):
    log = sqlite_log
    location.choose(log.database, minio.new_bucket())
    log.add(PERSONAL, common("a")).fold()
    role = LedgerRole(log.database, None)
    minio.crash()
    try:
        log.add(common("b", label=1))
        with pytest.raises(ErasureUnfinished, match="not complete"):
            erase(log.database, PERSON, "admin")
        role.step(final=True)
        assert "ledger-stuck" in problem_kinds(log)
        assert "cannot be checked" in log.seal().problems()
    finally:
        minio.start()
    assert b"Secret" in log.everything()
    assert "is not finished" in log.verify().remarks[0]
    role.finish()
    assert stored_ids(log) == ["a", "b"]
    assert PERSON.encode() not in log.everything()
    assert "ledger-stuck" not in problem_kinds(log)
    result = log.seal().verify()
    assert (result.problems, result.remarks, result.unfolded) == ([], [], 0)
    assert list(map(entries.in_words, logged(log)[-2:])) == [
        "Erased by request; records: 0; the ledger's files follow later",
        f"Finished erasure {logged(log)[-2]['entry']} in the ledger",
    ]


def test_erasing_again_finishes_an_erasure_on_a_disk_that_was_away(log, tmp_path):
    folder = tmp_path / "disk"
    location.choose(log.database, str(folder))
    log.add(PERSONAL, common("a")).fold()
    folder.rename(tmp_path / "away")
    with pytest.raises(ErasureUnfinished):
        erase(log.database, PERSON, "admin")
    (tmp_path / "away").rename(folder)
    with closing(Database(log.database.url.render_as_string(False))) as other_process:
        assert erase(other_process, PERSON, "admin")["predictions"] == 1
    assert stored_ids(log) == ["a"]
    result = log.seal().verify()
    assert (result.problems, result.remarks) == ([], [])
