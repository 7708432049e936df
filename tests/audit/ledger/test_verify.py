"""`verify` finds every change to the ledger, and raises no alarm about its ordinary upkeep."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from skewlight import SkewlightError
from skewlight.audit.erasure import erase
from skewlight.audit.ledger_erasure import ErasureUnfinished
from skewlight.store import tables
from skewlight.store.ledger import files
from tests.audit.ledger.ledgers import common, files_of, folder_of, label
from tests.support.tampering import tampering

FILE = "WHERE kind = 'predictions' AND name IS NOT NULL"
BATCH = "WHERE kind = 'predictions' AND name IS NULL"


def filled(log):
    """A file of predictions, a file of labels and a batch."""
    return log.add(common("a"), common("b"), label("a")).fold().add(common("c"))


def test_a_changed_missing_or_added_file_is_named(sqlite_log):
    log = filled(sqlite_log)
    result = log.verify()
    assert (result.problems, result.files, result.unfolded) == ([], 2, 1)
    for path in files_of(log) + files_of(log, "labels"):
        name = path.relative_to(folder_of(log))
        content = path.read_bytes()
        path.write_bytes(content[:40] + bytes([content[40] ^ 1]) + content[41:])
        assert log.problems() == f"The ledger's file {name} was changed."
        path.unlink()
        assert log.problems() == f"The ledger's file {name} is missing."
        path.write_bytes(content)
        for copy in path.with_name("copy"), folder_of(log) / "copy.parquet":
            shutil.copy(path, copy)
            assert f"{copy.name} was added" in log.problems()
            copy.unlink()
    assert log.problems() == ""


def test_edits_of_the_ledgers_tables_are_found(log):
    filled(log)
    for statement, problem in [
        (f"UPDATE ledger_parts SET digest = 'x' {FILE}", "listing or the id filter"),
        (f"UPDATE ledger_parts SET latest = 0 {FILE}", "listing or the id filter"),
        (f"UPDATE ledger_parts SET last_serial = 1 {FILE}", "listing or the id filter"),
        (f"UPDATE ledger_parts SET model_id = 9 {FILE}", "listing or the id filter"),
        (f"UPDATE ledger_parts SET kind = 'x' {FILE}", "taken off the ledger's list"),
        (f"UPDATE ledger_parts SET name = 'x' {FILE}", "added to the ledger's list"),
        (f"DELETE FROM ledger_parts {FILE}", "taken off the ledger's list"),
        (f"DELETE FROM ledger_parts {BATCH}", "stored 3 predictions of payments"),
        ("DELETE FROM ledger_batches", "is missing or damaged"),
        ("UPDATE ledger_id_filters SET bits = substr(bits, 2) WHERE shard = 3", "id filter"),
        ("DELETE FROM ledger_id_filters WHERE shard = 0", "id filter"),
        (
            f"UPDATE ledger_id_filters SET part_id = (SELECT id FROM ledger_parts {BATCH}) "
            f"WHERE part_id = (SELECT id FROM ledger_parts {FILE})",
            "hides its ids",
        ),
        ("UPDATE ledger_files SET state = 'obsolete'", "no longer registered"),
        ("INSERT INTO expired_periods VALUES (1, 0, 9e9)", "retention has removed"),
        ("DELETE FROM entries WHERE kind = 'ledger'", "the log does not have it"),
    ]:
        with tampering(log, statement):
            assert problem in log.problems(), statement
    assert log.problems() == ""


def test_a_changed_file_is_never_sealed_anew_unnoticed(sqlite_log):
    log = filled(sqlite_log)
    [path] = files_of(log)
    pq.write_table(pq.ParquetFile(path).read().drop_columns("feature_age"), path)
    with pytest.raises(SkewlightError, match="changed since it was sealed"):
        log.fold()
    with pytest.raises(ErasureUnfinished, match="changed since it was sealed"):
        erase(log.database, "b", "admin")
    forged_digest = hashlib.sha256(path.read_bytes()).hexdigest()
    name = path.relative_to(folder_of(log)).as_posix()
    log.execute(tables.ledger_parts.update().filter_by(name=name).values(digest=forged_digest))
    assert f"replaced the file {name}, which was not as sealed" in log.fold().problems()
    log.execute(tables.unfinished_erasures.delete())
    assert "was never finished" in log.problems()


def test_a_crash_before_old_files_are_deleted_is_no_alarm(sqlite_log, monkeypatch):
    log = filled(sqlite_log)
    with monkeypatch.context() as patch:
        patch.setattr(files, "purge", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            erase(log.database, "a", "admin")
    assert len(files_of(log)) == 2
    assert log.problems() == log.seal().problems() == ""
    assert len(files_of(log.fold())) == 1


def test_there_is_no_alarm_while_folding_and_erasure_run(log):
    def churn():
        for number in range(12):
            log.add(common(f"a{number}"), common(f"b{number}", label=1)).fold()
            erase(log.database, f"b{number // 2}", "admin")

    filled(log)
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        while not churning.done():
            assert log.problems() == ""
        churning.result()
