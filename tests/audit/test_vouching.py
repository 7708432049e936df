"""What is changed in the database is noticed by `verify`, and nothing vouches for it."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from harness.running import audit_log, event
from harness.web import serving
from skewlight.audit import accounts, entries, export, holds, reviews
from skewlight.audit.erasure import Held, erase
from skewlight.audit.export_files import FORMATS
from skewlight.audit.reconciliation import signed_reconciliation
from skewlight.audit.retention import Retention
from skewlight.audit.sealing import seal_check
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.log_index import LogIndex
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.proofs import seal_state
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables
from skewlight.store.database import Database
from skewlight.store.listings import Selection
from tests.support.tampering import tampering

LATEST_VERDICT = "id = (SELECT max(id) FROM entries WHERE kind = 'verdict')"
RELIST_AS_CORRECT = "UPDATE listings SET verdict = 1 WHERE record_id = 1"
REWRITE_VERDICT = f"""UPDATE entries SET facts = '{{"verdict":"correct"}}' WHERE {LATEST_VERDICT}"""
DROP_INDEX = "DELETE FROM settings WHERE name = 'log index head'"
CHANGE_KEY = f"UPDATE settings SET value = '{'ab' * 32}' WHERE name = 'tombstone key'"
#: Each alters what record 1 shows.
CHANGES_OF_A_RECORD = {
    "verdict deleted": [f"DELETE FROM entries WHERE {LATEST_VERDICT}", RELIST_AS_CORRECT],
    "verdict deleted with the index": [
        f"DELETE FROM entries WHERE {LATEST_VERDICT}",
        RELIST_AS_CORRECT,
        DROP_INDEX,
    ],
    "verdict rewritten without a batch": [
        REWRITE_VERDICT,
        f"UPDATE entries SET batch = NULL WHERE {LATEST_VERDICT}",
    ],
    "verdict rewritten and queued again": [
        REWRITE_VERDICT,
        f"UPDATE entries SET batch = NULL WHERE {LATEST_VERDICT}",
        f"INSERT INTO unsealed SELECT -id FROM entries WHERE {LATEST_VERDICT}",
    ],
    "verdict in another batch": [f"UPDATE entries SET batch = 0 WHERE {LATEST_VERDICT}"],
    "verdict in no such batch": [f"UPDATE entries SET batch = 99 WHERE {LATEST_VERDICT}"],
    "verdict moved": [f"UPDATE entries SET record_id = 2 WHERE {LATEST_VERDICT}"],
    "verdict unreadable": [f"UPDATE entries SET facts = 'x' WHERE {LATEST_VERDICT}"],
    "note removed": [f"UPDATE entries SET note = NULL, salt = NULL WHERE {LATEST_VERDICT}"],
    "label deleted": ["DELETE FROM entries WHERE kind = 'label'"],
    "label changed": ["UPDATE entries SET note = '0' WHERE kind = 'label'"],
    "label emptied": ["UPDATE entries SET note = NULL, salt = NULL WHERE kind = 'label'"],
    "record rewritten and queued again": [
        "UPDATE explanations SET output = 0 WHERE record_id = 1",
        "INSERT INTO unsealed VALUES (1)",
        "UPDATE batches SET lowest = 0, highest = 0 WHERE number = 0",
    ],
    "bundle's digest changed": [f"UPDATE models SET digest = '{'0' * 64}'"],
}


@pytest.fixture
def reviewed(log):
    """Record 1 has a label and two verdicts, of which the latest is "incorrect"."""
    log.add("a", "b", "c").add(b'{"id": "a", "label": 1}')
    for verdict in "correct", "incorrect":
        reviews.give_verdict(log.database, 1, verdict, "reviewer", "Checked.")
        log.seal()
    return log


def state_of(log, number):
    with log.database.read() as connection:
        stored = export.read_numbered(connection, [number], export.known_models(connection))
        return seal_state(connection, log.keys, stored[number])["state"]


def export_problems(log, path, **selection):
    lines = SealedExport(log.database, log.keys, Selection(**selection), "auditor")
    path.write_bytes(b"".join(FORMATS["jsonl"].write(iter(lines))))
    problems = verify_file(path, log.trusted).problems
    return problems, lines.found_damage


@pytest.fixture
def undoing(reviewed):
    """Like `tampering`, for changes after which the log is sealed further."""
    outside = reviewed.keys.checkpoint()

    def undo(*statements):
        reviewed.keys.keep(outside)
        return tampering(reviewed, *statements)

    return undo


def test_a_changed_record_is_never_shown_or_exported_as_sealed(reviewed, undoing, tmp_path):
    path = tmp_path / "export.jsonl"
    with undoing():
        assert state_of(reviewed, 1) == "sealed"
        assert export_problems(reviewed, path) == ([], False)
    for name, statements in CHANGES_OF_A_RECORD.items():
        with undoing(*statements):
            assert not reviewed.verify().intact, name
            assert state_of(reviewed, 1) == "broken", name
            problems, found_damage = export_problems(reviewed, path, id="a")
            assert problems, name
            assert found_damage or name == "label changed", name
            # The export has run the sealer, which must not have made the change true.
            assert state_of(reviewed, 1) == "broken", name
            assert not reviewed.verify().intact, name


def test_other_records_stay_sealed_and_a_new_verdict_waits(reviewed, tmp_path):
    reviewed.execute(sa.text(f"DELETE FROM entries WHERE {LATEST_VERDICT}"))
    assert state_of(reviewed, 2) == "sealed"
    reviews.give_verdict(reviewed.database, 2, "unsure", "reviewer")
    assert state_of(reviewed, 2) == "waiting"
    assert state_of(reviewed.seal(), 2) == "sealed"
    assert export_problems(reviewed, tmp_path / "export.jsonl", id="b") == ([], False)


def test_a_rewritten_entry_is_not_sealed_a_second_time(reviewed):
    reviewed.execute(tables.entries.update().filter_by(id=1).values(actor="other", batch=None))
    reviewed.execute(tables.unsealed.insert().values(member=-1))
    for _ in "before the sealer", "after it":
        with reviewed.database.read() as connection:
            assert seal_check.SealCheck(connection, reviewed.keys).of_entries([1]) == {1: "broken"}
        reviewed.seal()


def test_new_records_do_not_vouch_for_a_changed_model(reviewed):
    (model,) = reviewed.execute(sa.select(tables.models))
    changed = model["description"] | {"threshold": 0.1}
    reviewed.execute(tables.models.update().values(description=changed))
    reviewed.feed_bytes(event("d"))
    Sealer(reviewed.database, reviewed.keys).catch_up()
    assert state_of(reviewed, 4) == "broken"
    reviewed.execute(tables.models.update().values(description={}))
    assert "Record 4 (id 'd') was changed" in reviewed.problems()
    with pytest.raises(export.Unreadable, match="Record 1 cannot be read"):
        audit_log(reviewed.database)
    reviewed.execute(tables.models.update().values(description=model["description"]))
    assert (state_of(reviewed, 4), reviewed.problems()) == ("sealed", "")


def test_a_verdict_cut_off_with_its_batch_breaks_the_seal(reviewed):
    reviewed.execute(sa.text(f"DELETE FROM entries WHERE {LATEST_VERDICT}"))
    reviewed.execute(tables.batches.delete().filter_by(number=reviewed.keys.checkpoint().number))
    assert state_of(reviewed, 1) == "broken"


def test_what_leaves_a_record_out_spoils_exports_and_reconciliations(reviewed, undoing, tmp_path):
    path = tmp_path / "export.jsonl"
    for statement, selection in [
        ("DELETE FROM records WHERE id = 2", {}),
        ("UPDATE records SET time = 0 WHERE id = 2", {"since": 1.0}),
        ("UPDATE listings SET verdict = 3 WHERE record_id = 2", {"verdict": "none"}),
    ]:
        with undoing(statement, "UPDATE hours SET flagged = 2"):
            problems, found_damage = export_problems(reviewed, path, **selection)
            assert "records may be missing" in problems[0]
            assert found_damage
            report = signed_reconciliation(reviewed.database, reviewed.keys, "auditor", None, None)
            path.write_bytes(b"".join(FORMATS["jsonl"].write(iter([report]))))
            assert "its counts may be wrong" in verify_file(path, reviewed.trusted).problems[0]


def test_a_missing_or_damaged_index_is_built_again(reviewed, monkeypatch):
    monkeypatch.setattr(seal_check, "_SMALL_LOG", 0)
    for statement in DROP_INDEX, "DELETE FROM log_index":
        reviewed.execute(sa.text(statement))
        assert state_of(reviewed, 1) == "waiting"
        assert state_of(reviewed.seal(), 1) == "sealed"
    reviewed.execute(tables.log_index.delete().filter_by(level=0, position=0))
    assert state_of(reviewed, 1) == "broken"
    assert "index was changed" in reviewed.problems()
    assert state_of(reviewed.add("d"), 1) == "sealed"
    assert reviewed.problems() == ""


def test_the_index_finds_far_apart_records_by_reading_a_few_rows(log):
    log.add("a")
    sealed = {1, 255, 256, 8_191, 8_192, 262_144, 1_000_000, 2**40}
    index = LogIndex()
    for number in sealed:
        index.add_member(number)
    with log.database.write() as connection:
        index.save(connection, log.keys.checkpoint(), log.keys.private())
    with log.database.read() as connection:
        stored = LogIndex.open(connection, log.keys.checkpoint(), log.trusted)
        statements = []
        sa.event.listen(connection, "before_execute", lambda *call: statements.append(call))
        assert stored.is_sealed(1_000_000)
        assert len(statements) == 3
        nearby = {number + step for number in sealed for step in (-1, 0, 1)}
        assert set(filter(stored.is_sealed, nearby)) == sealed


def test_the_log_page_checks_each_entry(reviewed, tmp_path):
    hold = holds.place(reviewed.database, holds.HoldScope(id="b"), "counsel", "Case 1")
    reviewed.seal()
    with serving(reviewed.database, keys=tmp_path / "keys", self_reliant=False) as web:
        assert web.get("/log").text.count("✓ Sealed") == 3
        for change in "actor = 'other'", "note = 'Case 2'", "facts = '{}'", "batch = NULL":
            with tampering(reviewed, f"UPDATE entries SET {change} WHERE id = {hold}"):
                listed = web.json("GET", "/api/log")
                seals = [(entry["seal"], entry["sealed"]) for entry in listed["entries"]]
                assert seals == [("broken", False), ("sealed", True)], change
                assert web.get("/log").text.count("Seal broken") == 2
        for name in "verdict unreadable", "label emptied":
            with tampering(reviewed, *CHANGES_OF_A_RECORD[name]):
                assert "Seal broken" in web.get("/records/1").text
    with serving(reviewed.database, keys=tmp_path / "none", self_reliant=False) as web:
        for path in "/log", "/records/1":
            assert "Signature not checked" in web.get(path).text
            assert "Sealed" not in web.get(path).text


def test_changes_to_what_guards_read_are_noticed(reviewed):
    erase(reviewed.database, "c", "admin")
    accounts.add(reviewed.database, "maria", "admin", "admin")
    accounts.add(reviewed.database, "maria", "viewer", "admin")
    accounts.add(reviewed.database, "gone", "admin", "admin")
    accounts.remove(reviewed.database, "gone", "admin")
    assert reviewed.seal().problems() == ""
    for statement, problem in [
        (CHANGE_KEY, "tombstone key was changed"),
        (CHANGE_KEY.replace("ab", "zz"), "tombstone key was changed"),
        ("DELETE FROM settings WHERE name = 'tombstone key'", "tombstone key was changed"),
        ("DELETE FROM tombstones", "A tombstone of the erasure"),
        ("UPDATE tombstones SET mark = substr(mark, 2)", "A tombstone of the erasure"),
        ("INSERT INTO tombstones SELECT substr(mark, 2), NULL FROM tombstones", "or added"),
        ("INSERT INTO tombstones SELECT substr(mark, 2), 1 FROM tombstones", "was added"),
        ("UPDATE accounts SET role = 'admin'", "'maria' has the role 'admin'"),
        ("UPDATE accounts SET secret = 'other'", "The token or the date of the account 'maria'"),
        ("DELETE FROM accounts", "'maria' was removed"),
        ("INSERT INTO accounts VALUES ('gone', 'admin', 'x', 0)", "'gone' was added"),
    ]:
        with tampering(reviewed, statement.replace(", NULL", ", CAST(NULL AS BIGINT)")):
            assert problem in reviewed.problems(), statement


def test_a_hold_cannot_be_disarmed(reviewed):
    database = reviewed.database
    hold = holds.place(database, holds.HoldScope(id="b"), "counsel", "Case 1")
    reviewed.seal()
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
        with tampering(reviewed, *statements):
            assert not reviewed.verify().intact
            with pytest.raises(Held):
                erase(database, "b", "admin", keys=reviewed.keys)
            Retention(database, 1e-3, reviewed.keys).step()
            assert ("b", 0) in audit_log(database), statements
    reviewed.execute(sa.text(deletion))
    holds.release(database, hold, "counsel", "Settled", reviewed.keys)
    assert erase(database, "b", "admin", keys=reviewed.keys)["records"] == 1


class Released:
    """A copy of the SQLite log that the first release wrote."""

    def __init__(self, folder):
        shutil.copytree(Path(__file__).parents[1] / "release/fixtures/sqlite", folder)
        self.database = Database(f"sqlite:///{folder}/audit.db")
        self.keys = Keys(self.database, folder / "keys")

    def execute(self, statement, *rows):
        with self.database.write() as connection:
            result = connection.execute(statement, *rows)
            return [dict(row) for row in result.mappings()] if result.returns_rows else None

    def problems(self):
        trusted = read_public_keys(self.keys.public_file)
        return verify(self.database, trusted, self.keys.checkpoint()).problems

    def close(self):
        self.database.close()


def test_a_log_of_the_first_release_is_vouched_for_in_the_same_way(tmp_path):
    with closing(Released(tmp_path / "released")) as log:
        latest_verdict = log.execute(sa.text(f"SELECT * FROM entries WHERE {LATEST_VERDICT}"))[0]
        record = latest_verdict["record_id"]
        always = [CHANGE_KEY, "DELETE FROM tombstones", "UPDATE accounts SET role = 'ingest'"]
        once_sealed = [
            "UPDATE tombstones SET mark = substr(mark, 2)",
            "UPDATE accounts SET secret = name",
        ]
        for statements in always, always + once_sealed:
            assert log.problems() == []
            assert state_of(log, record) == "sealed"
            for statement in statements:
                with tampering(log, statement):
                    assert log.problems(), statement
            with tampering(log, f"DELETE FROM entries WHERE {LATEST_VERDICT}"):
                assert state_of(log, record) == "broken"
            Sealer(log.database, log.keys).catch_up()
        with log.database.read() as connection:
            assert len(entries.read(connection, ["upgrade"], 10)) == 1
