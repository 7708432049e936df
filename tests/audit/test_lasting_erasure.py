"""An erasure reaches notes, leaves the files and outlasts a restore. A hold protects something."""

import json
import os
import sqlite3
import stat
from contextlib import closing

import pytest
import sqlalchemy as sa

from harness.running import audit_log, cli, event
from skewlight import SkewlightError
from skewlight.alerts import records
from skewlight.audit import entries, erasure, holds, reviews
from skewlight.audit.erasure import Held, NotFlushed, erase, erase_note
from skewlight.audit.export_files import FORMATS
from skewlight.audit.retention import Retention
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables
from skewlight.store.database import Database
from skewlight.store.listings import Selection
from tests.support.logs import Log
from tests.support.models import payments
from tests.support.tampering import back_up, restore, tampering

ID = "payment-5980"
PERSONAL = event(ID, context={"street": "Secret Street"})


@pytest.fixture
def on_sqlite(bundle, tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        yield Log(database, bundle, tmp_path)


def ids(log):
    return sorted(event_id for event_id, _ in audit_log(log.database))


def problems(log):
    outside = log.keys.checkpoint()
    result = verify(log.database, log.trusted, outside, erasures_file=log.keys.erasures_file)
    return "\n".join(result.problems)


def sweep(log):
    retention = Retention(log.database, 1e-3, log.keys)
    while retention.step():
        pass
    log.seal()


def test_an_erasure_fails_while_a_reader_keeps_the_values_in_the_file(on_sqlite, monkeypatch):
    log = on_sqlite.add(PERSONAL, "other")
    monkeypatch.setattr(erasure, "FLUSH_SECONDS", 0)
    with closing(sqlite3.connect(log.database.url.database)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM records").fetchall()
        with pytest.raises(NotFlushed, match="not complete"):
            erase(log.database, ID, "admin")
        assert b"Secret Street" in log.everything()
    erase(log.database, ID, "admin")
    assert b"Secret Street" not in log.everything()
    assert problems(log.seal()) == ""


def test_erasure_reaches_the_notes_about_an_id(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=0.2)
    log.feed(payments(1_000, 1)).feed(payments(1_000, 2).assign(age=-300.0), prefix="person-")
    log.add(PERSONAL, "other")
    alert = log.pages()[0]
    records.act(database, alert["id"], "acknowledge", "ana", f"Called Secret Name about {ID}.")
    records.act(database, alert["id"], "acknowledge", "ana", f"{ID}1 is of Example Name.")
    hold = holds.place(database, holds.HoldScope(id=ID), "counsel", "Secret Name v. Bank")
    holds.release(database, hold, "counsel", "Secret Name has settled")
    reviews.give_verdict(database, log.number("other"), "unsure", "ana", f"Secret, like {ID}")

    assert erase(log.seal().database, ID, "admin")["notes"] == 4
    assert b"Secret" not in log.everything()
    assert b"Example Name" in log.everything()
    erase(database, alert["details"]["examples"][0], "admin")
    assert b"Example Name" not in log.everything()
    assert problems(log.seal()) == ""
    with tampering(log, "DELETE FROM erased_notes"):
        assert problems(log).count("has lost its note") == 5

    path = tmp_path / "export.jsonl"
    lines = SealedExport(database, log.keys, Selection(id="other"), "auditor")
    path.write_bytes(b"".join(FORMATS["jsonl"].write(iter(lines))))
    assert verify_file(path, log.trusted).problems == []


def test_a_note_cannot_be_passed_off_as_erased_in_an_export(on_sqlite, tmp_path):
    log = on_sqlite.add("a")
    reviews.give_verdict(log.database, 1, "unsure", "ana", "Doubtful")
    lines = SealedExport(log.database, log.keys, Selection(), "auditor")
    line = json.loads(b"".join(FORMATS["jsonl"].write(iter(lines))))
    del line["seal"]["entries"][0]["opening"]
    line["verdicts"][0]["note"] = None
    (tmp_path / "export.jsonl").write_text(json.dumps(line))
    assert not verify_file(tmp_path / "export.jsonl", log.trusted).intact


def test_a_note_is_erased_by_its_number_or_its_age_unless_it_is_held(log):
    database = log.add("a").database
    verdict = reviews.give_verdict(database, 1, "unsure", "ana", "Secret Name")
    hold = holds.place(database, holds.HoldScope(id="a"), "counsel", "Secret Matter")
    with pytest.raises(Held):
        erase_note(database, verdict, "admin")
    sweep(log)
    assert b"Secret Matter" in log.everything()
    holds.release(database, hold, "counsel", "")
    erase_note(database, verdict, "admin")
    assert b"Secret Name" not in log.everything()
    with pytest.raises(SkewlightError, match="no entry 999"):
        erase_note(database, 999, "admin")
    sweep(log)
    assert b"Secret" not in log.everything()
    assert problems(log) == ""


@pytest.mark.parametrize("backup_has_a_key", [False, True])
def test_what_a_backup_brings_back_is_erased_again(log, backup_has_a_key):
    database = log.add(PERSONAL, "other", "early", b'{"id": "only/rejected", "Secret"').database
    log.add(json.dumps({"id": ID, "label": "Secret label"}).encode())
    verdict = reviews.give_verdict(database, log.number("other"), "unsure", "ana", "Secret Name")
    if backup_has_a_key:
        erase(database, "early", "admin")
    backup = back_up(log.seal())
    for event_id in ID, "only/rejected", "early":
        erase(database, event_id, "admin")
    erase(log.add("later").database, "later", "admin")
    erase_note(database, verdict, "admin")
    journal = log.seal().keys.erasures_file
    assert ID not in journal.read_text()
    assert stat.S_IMODE(journal.stat().st_mode) == 0o600

    restore(log, backup)
    assert ID in ids(log)
    assert "that were erased, but not in this database" in problems(log)
    with pytest.raises(SkewlightError, match="holds may be missing"):
        erase(database, "other", "admin", keys=log.keys)
    with pytest.raises(SkewlightError, match="does not go on from"):
        log.seal()
    assert ids(log) == ["other"]
    assert b"Secret" not in log.everything()

    log.sealer.recover("operator", "Restored a backup")
    assert ids(log.add(PERSONAL, "later")) == ["other"]
    assert problems(log) == ""
    with database.read() as connection:
        logged = map(entries.in_words, entries.read(connection, ["erasure"], 2))
    assert list(logged) == [
        "Erased again after a restore; records: 0, notes: 1",
        f"Erased again after a restore; records: {2 - backup_has_a_key}",
    ]


def test_retention_is_repeated_even_if_the_checkpoint_was_restored_too(log):
    log.add(*(f"old-{number}" for number in range(250)))
    backup = back_up(log)
    checkpoint = log.keys.checkpoint()
    sweep(log)
    with log.keys.erasures_file.open("ab") as journal:
        journal.write(b'{"entry": 9, "comm')
    restore(log, backup)
    log.keys.keep(checkpoint)
    assert ids(log.add("new")) == ["new"]
    assert problems(log) == ""


@pytest.mark.parametrize("pasted", [f"{ID} ", f"\t{ID}\r\n", f"\ufeff{ID}\u00a0\u200b"])
def test_a_hold_on_a_padded_id_protects_its_record(on_sqlite, pasted):
    database = on_sqlite.add(ID).database
    holds.place(database, holds.HoldScope(id=pasted), "counsel", "Case 1")
    with pytest.raises(Held):
        erase(database, ID, "admin")


def test_a_hold_that_would_protect_nothing_is_refused(log):
    database = log.add(ID, "padded ", "padded", b'{"id": "rejected"').database
    for scope in (
        holds.HoldScope(id="paymnet-5980"),
        holds.HoldScope(id=" "),
        holds.HoldScope(ID, until=1.0),
    ):
        with pytest.raises(SkewlightError, match="would protect nothing"):
            holds.place(database, scope, "counsel", "Case 1")
    assert log.execute(sa.select(tables.entries).filter_by(kind="hold")) == []
    for event_id in "padded ", "rejected":
        holds.place(database, holds.HoldScope(id=event_id), "counsel", "Case 1")
    holds.place(database, holds.HoldScope(id="next-week "), "counsel", "Case 1", in_advance=True)
    sweep(log.add("next-week"))
    assert ids(log) == ["next-week", "padded "]
    with pytest.raises(Held):
        erase(database, "rejected", "admin")


def test_the_commands_write_private_files_and_say_what_they_found(on_sqlite, tmp_path):
    def audit(*arguments, **settings):
        return cli("audit", *arguments, "--keys", "keys", cwd=tmp_path, **settings)

    log = on_sqlite.add(PERSONAL, "other")
    backup = back_up(log)
    audit("erase", ID)
    restore(log, backup)
    assert "erased again; records: 1" in audit("recover", "--note", "Restored")

    (tmp_path / "report.json").write_text("An older report")
    os.chmod(tmp_path / "report.json", 0o644)
    audit("reconcile", "--out", "report.json")
    log.execute(tables.records.delete())
    assert "will not verify" in audit("export", "--out", "new.csv", fails=True)
    for name in "report.json", "new.csv":
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
