"""Erased data that comes back with a restored backup is erased again."""

import json
import os
import stat

import pytest

from harness.running import cli, event
from skewlight import SkewlightError
from skewlight.audit import entries, reviews
from skewlight.audit.erasure import erase, erase_note
from skewlight.store import tables
from tests.audit.personal_data import PAYMENT_ID, PERSONAL_EVENT, problems_with_journal
from tests.support.tampering import back_up, restore


@pytest.mark.parametrize("backup_has_a_key", [False, True])
def test_what_a_backup_brings_back_is_erased_again(log, backup_has_a_key):
    database = log.add(
        PERSONAL_EVENT, "other", "early", b'{"id": "only/rejected", "Secret"'
    ).database
    log.add(json.dumps({"id": PAYMENT_ID, "label": "Secret label"}).encode())
    verdict = reviews.give_verdict(database, log.number("other"), "unsure", "ana", "Secret Name")
    if backup_has_a_key:
        erase(database, "early", "admin")
    backup = back_up(log.seal())
    for event_id in PAYMENT_ID, "only/rejected", "early":
        erase(database, event_id, "admin")
    erase(log.add("later").database, "later", "admin")
    erase_note(database, verdict, "admin")
    journal = log.seal().keys.erasures_file
    assert PAYMENT_ID not in journal.read_text()
    assert stat.S_IMODE(journal.stat().st_mode) == 0o600

    restore(log, backup)
    assert PAYMENT_ID in log.event_ids()
    assert "that were erased, but not in this database" in problems_with_journal(log)
    with pytest.raises(SkewlightError, match="holds may be missing"):
        erase(database, "other", "admin", keys=log.keys)
    with pytest.raises(SkewlightError, match="does not go on from"):
        log.seal()
    assert log.event_ids() == ["other"]
    assert b"Secret" not in log.everything()

    log.sealer.recover("operator", "Restored a backup")
    assert log.add(PERSONAL_EVENT, "later").event_ids() == ["other"]
    assert problems_with_journal(log) == ""
    with database.read() as transaction:
        logged = map(entries.in_words, entries.read(transaction, ["erasure"], 2))
    # If "early" was erased before the backup, only one record came back.
    restored_records = 1 if backup_has_a_key else 2
    assert list(logged) == [
        "Erased again after a restore; records: 0, notes: 1; the ledger's files follow later",
        f"Erased again after a restore; records: {restored_records}",
    ]


def test_retention_is_repeated_even_if_the_checkpoint_was_restored_too(log):
    log.add(*(f"old-{number}" for number in range(250)))
    backup = back_up(log)
    checkpoint = log.keys.checkpoint()
    log.sweep(1e-3, log.keys)
    # A crash has left half a line at the journal's end.
    with log.keys.erasures_file.open("ab") as journal:
        journal.write(b'{"entry": 9, "comm')
    restore(log, backup)
    log.keys.keep(checkpoint)
    assert log.add(event("new", time="2026-01-02")).event_ids() == ["new"]
    assert problems_with_journal(log) == ""


def test_the_commands_write_private_files_and_say_what_they_found(sqlite_log, tmp_path):
    def audit(*arguments, **settings):
        return cli("audit", *arguments, "--keys", "keys", cwd=tmp_path, **settings)

    log = sqlite_log.add(PERSONAL_EVENT, "other")
    backup = back_up(log)
    audit("erase", PAYMENT_ID)
    restore(log, backup)
    assert "erased again; records: 1" in audit("recover", "--note", "Restored")

    (tmp_path / "report.json").write_text("An older report")
    os.chmod(tmp_path / "report.json", 0o644)
    audit("reconcile", "--out", "report.json")
    log.execute(tables.records.delete())
    assert "will not verify" in audit("export", "--out", "new.csv", fails=True)
    for name in "report.json", "new.csv":
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
