"""Notes that people wrote are erased with an id, by their number, or by their age."""

import json

import pytest

from skewlight import SkewlightError
from skewlight.alerts import records
from skewlight.audit import holds, reviews
from skewlight.audit.erasure import BlockedByHold, erase, erase_note
from skewlight.audit.export_files import FORMATS
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.store.listings import Selection
from tests.audit.personal_data import PAYMENT_ID, PERSONAL_EVENT, problems_with_journal
from tests.support.logs import Log, write_export
from tests.support.models import payments
from tests.support.tampering import tampering


def test_erasure_reaches_the_notes_about_an_id(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=0.2)
    log.feed(payments(1_000, 1)).feed(payments(1_000, 2).assign(age=-300.0), prefix="person-")
    log.add(PERSONAL_EVENT, "other")
    alert = log.pages()[0]
    records.act(
        database, alert["id"], "acknowledge", "ana", f"Called Secret Name about {PAYMENT_ID}."
    )
    records.act(database, alert["id"], "acknowledge", "ana", f"{PAYMENT_ID}1 is of Example Name.")
    hold = holds.place(database, holds.HoldScope(id=PAYMENT_ID), "counsel", "Secret Name v. Bank")
    holds.release(database, hold, "counsel", "Secret Name has settled")
    reviews.give_verdict(
        database, log.number("other"), "unsure", "ana", f"Secret, like {PAYMENT_ID}"
    )

    assert erase(log.seal().database, PAYMENT_ID, "admin")["notes"] == 4
    assert b"Secret" not in log.everything()
    assert b"Example Name" in log.everything()
    erase(database, alert["details"]["examples"][0], "admin")
    assert b"Example Name" not in log.everything()
    assert problems_with_journal(log.seal()) == ""
    with tampering(log, "DELETE FROM erased_notes"):
        assert problems_with_journal(log).count("has lost its note") == 5

    path = tmp_path / "export.jsonl"
    lines = SealedExport(database, log.keys, Selection(id="other"), "auditor")
    write_export(path, lines)
    assert verify_file(path, log.trusted).problems == []


def test_a_note_cannot_be_passed_off_as_erased_in_an_export(sqlite_log, tmp_path):
    log = sqlite_log.add("a")
    reviews.give_verdict(log.database, 1, "unsure", "ana", "Doubtful")
    lines = SealedExport(log.database, log.keys, Selection(), "auditor")
    line = json.loads(b"".join(FORMATS["jsonl"].write(iter(lines), [])))
    del line["seal"]["entries"][0]["opening"]
    line["verdicts"][0]["note"] = None
    (tmp_path / "export.jsonl").write_text(json.dumps(line))
    assert not verify_file(tmp_path / "export.jsonl", log.trusted).intact


def test_a_note_is_erased_by_its_number_or_its_age_unless_it_is_held(log):
    database = log.add("a").database
    verdict = reviews.give_verdict(database, 1, "unsure", "ana", "Secret Name")
    hold = holds.place(database, holds.HoldScope(id="a"), "counsel", "Secret Matter")
    with pytest.raises(BlockedByHold):
        erase_note(database, verdict, "admin")
    log.sweep(1e-3, log.keys)
    assert b"Secret Matter" in log.everything()
    holds.release(database, hold, "counsel", "")
    erase_note(database, verdict, "admin")
    assert b"Secret Name" not in log.everything()
    with pytest.raises(SkewlightError, match="no entry 999"):
        erase_note(database, 999, "admin")
    log.sweep(1e-3, log.keys)
    assert b"Secret" not in log.everything()
    assert problems_with_journal(log) == ""
