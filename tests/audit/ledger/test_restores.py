"""After a restore, the ledger is put in order and what was erased is erased again."""

import shutil

import pyarrow.parquet as pq

from harness.running import cli
from skewlight.audit.erasure import erase
from tests.audit.ledger.ledgers import DAY, common, files_of, folder_of, label, stored_ids
from tests.audit.personal_data import problems_with_journal
from tests.support.tampering import back_up, restore


def test_what_came_back_in_files_and_batches_is_erased_again(log, tmp_path):
    log.add(common("person-1", label=1), common("a")).fold()
    backup = back_up(log.add(common("person-2"), common("b"), label("person-3")))
    if log.database.is_sqlite:
        shutil.copytree(folder_of(log), tmp_path / "backup")
    for event_id in "person-1", "person-2", "person-3", "person-4":
        erase(log.add(common("person-4")).database, event_id, "admin")
    restore(log.seal(), backup)
    if log.database.is_sqlite:
        shutil.rmtree(folder_of(log))
        shutil.copytree(tmp_path / "backup", folder_of(log))
    assert b"person-1" in log.everything()
    log.sealer.recover("operator", "Restored a backup")
    assert b"person-" not in log.everything()
    assert stored_ids(log.add(common("person-4"), common("c"))) == ["a", "b", "c"]
    assert problems_with_journal(log) == ""


def test_a_database_that_is_restored_without_its_files_finds_its_rows_again(sqlite_log, tmp_path):
    log = sqlite_log
    now = round(log.database.clock.now())
    old = common("old", time=now - 100 * DAY)
    log.add(old, common("person", time=now), common("a", time=now, label=1)).fold()
    backup = back_up(log.add(common("b", time=now)))
    log.add(common("newer", time=now, label=0)).fold().sweep(90 * DAY)
    erase(log.database, "person", "admin")
    restore(log.seal(), backup)
    assert "is missing" in log.problems()

    said = cli("audit", "recover", "--note", "Restored", "--keys", "keys", cwd=tmp_path)
    assert "rebuilt from newer ones: 2." in said
    assert "newer than the backup: 2." in said
    assert problems_with_journal(log) == ""
    for path in (folder_of(log) / "set-aside").rglob("*.parquet"):
        assert pq.ParquetFile(path).read()["id"].to_pylist() == ["newer"]
        path.unlink()
    assert stored_ids(log.add(old)) == ["a", "b"]
    assert stored_ids(log, "label") == ["a"]


def test_a_file_that_is_lost_for_good_can_be_given_up(sqlite_log, tmp_path):
    def audit(*arguments, **settings):
        return cli("audit", *arguments, "--keys", "keys", cwd=tmp_path, **settings)

    log = sqlite_log.add(common("person", label=1), common("a")).fold().add(common("b"))
    files_of(log)[0].unlink()
    assert "The erasure is not complete" in audit("erase", "person", fails=True)
    assert "out of the ledger: 1." in audit("recover", "--give-up-files", "--note", "Disk failed")
    result = log.verify()
    assert result.problems == []
    assert ["(Disk failed)" in remark for remark in result.remarks] == [True]
    assert stored_ids(log, "id") == ["b"]
