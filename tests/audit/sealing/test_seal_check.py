"""No page, export or report shows a record or an entry as sealed after it was changed."""

import pytest
import sqlalchemy as sa

from harness.web import serving
from skewlight.audit import holds, reviews
from skewlight.audit.reconciliation import signed_reconciliation
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.store import tables
from skewlight.store.listings import Selection
from tests.audit.damage import CHANGES_OF_A_RECORD, LATEST_VERDICT
from tests.support.logs import state_of, write_export
from tests.support.tampering import tampering


def export_problems(log, path, **selection):
    """Export and verify. Return the file's problems, and whether the export noticed damage."""
    lines = SealedExport(log.database, log.keys, Selection(**selection), "auditor")
    problems = verify_file(write_export(path, lines), log.trusted).problems
    return problems, lines.found_damage


@pytest.fixture
def tampering_then_sealing(reviewed_log):
    """Like `tampering`, but it also resets the outside checkpoint, which an export moves on."""
    outside = reviewed_log.keys.checkpoint()

    def tamper(*statements):
        reviewed_log.keys.keep(outside)
        return tampering(reviewed_log, *statements)

    return tamper


def test_a_changed_record_is_never_shown_or_exported_as_sealed(
    reviewed_log, tampering_then_sealing, tmp_path
):
    path = tmp_path / "export.jsonl"
    with tampering_then_sealing():
        assert state_of(reviewed_log, 1) == "sealed"
        problems, found_damage = export_problems(reviewed_log, path)
        assert problems == []
        assert found_damage is False
    for name, statements in CHANGES_OF_A_RECORD.items():
        with tampering_then_sealing(*statements):
            assert not reviewed_log.verify().intact, name
            assert state_of(reviewed_log, 1) == "broken", name
            problems, found_damage = export_problems(reviewed_log, path, id="a")
            assert problems, name
            assert found_damage or name == "label changed", name
            # The export has run the sealer, which must not have made the change true.
            assert state_of(reviewed_log, 1) == "broken", name
            assert not reviewed_log.verify().intact, name


def test_other_records_stay_sealed_and_a_new_verdict_waits(reviewed_log, tmp_path):
    reviewed_log.execute(sa.text(f"DELETE FROM entries WHERE {LATEST_VERDICT}"))
    assert state_of(reviewed_log, 2) == "sealed"
    reviews.give_verdict(reviewed_log.database, 2, "unsure", "reviewer")
    assert state_of(reviewed_log, 2) == "waiting"
    assert state_of(reviewed_log.seal(), 2) == "sealed"
    problems, found_damage = export_problems(reviewed_log, tmp_path / "export.jsonl", id="b")
    assert problems == []
    assert found_damage is False


def test_a_verdict_cut_off_with_its_batch_breaks_the_seal(reviewed_log):
    reviewed_log.execute(sa.text(f"DELETE FROM entries WHERE {LATEST_VERDICT}"))
    reviewed_log.execute(
        tables.batches.delete().filter_by(number=reviewed_log.keys.checkpoint().number)
    )
    assert state_of(reviewed_log, 1) == "broken"


def test_a_hidden_record_makes_exports_and_reconciliations_fail_verification(
    reviewed_log, tampering_then_sealing, tmp_path
):
    path = tmp_path / "export.jsonl"
    for statement, selection in [
        ("DELETE FROM records WHERE id = 2", {}),
        ("UPDATE records SET time = 0 WHERE id = 2", {"since": 1.0}),
        ("UPDATE listings SET verdict = 3 WHERE record_id = 2", {"verdict": "none"}),
    ]:
        with tampering_then_sealing(statement, "UPDATE hours SET flagged = 2"):
            problems, found_damage = export_problems(reviewed_log, path, **selection)
            assert "records may be missing" in problems[0]
            assert found_damage
            report = signed_reconciliation(
                reviewed_log.database, reviewed_log.keys, "auditor", None, None
            )
            write_export(path, [report])
            assert "its counts may be wrong" in verify_file(path, reviewed_log.trusted).problems[0]


def test_the_log_page_checks_each_entry(reviewed_log, tmp_path):
    hold = holds.place(reviewed_log.database, holds.HoldScope(id="b"), "counsel", "Case 1")
    reviewed_log.seal()
    with serving(reviewed_log.database, keys=tmp_path / "keys", self_reliant=False) as web:
        assert web.get("/log").text.count("✓ Sealed") == 3
        for change in "actor = 'other'", "note = 'Case 2'", "facts = '{}'", "batch = NULL":
            with tampering(reviewed_log, f"UPDATE entries SET {change} WHERE id = {hold}"):
                listed = web.json("GET", "/api/log")
                seals = [(entry["seal"], entry["sealed"]) for entry in listed["entries"]]
                assert seals == [("broken", False), ("sealed", True)], change
                assert web.get("/log").text.count("Seal broken") == 2
        for name in "verdict unreadable", "label emptied":
            with tampering(reviewed_log, *CHANGES_OF_A_RECORD[name]):
                assert "Seal broken" in web.get("/records/1").text
    with serving(reviewed_log.database, keys=tmp_path / "none", self_reliant=False) as web:
        for path in "/log", "/records/1":
            assert "Signature not checked" in web.get(path).text
            assert "Sealed" not in web.get(path).text
