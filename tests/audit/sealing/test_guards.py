"""Edits to tombstones, their key and accounts are noticed, also in a log of the first release."""

import shutil
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from skewlight.audit import accounts, entries
from skewlight.audit.erasure import erase
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store.database import Database
from tests.audit.damage import CHANGE_KEY, LATEST_VERDICT
from tests.support.logs import execute, state_of
from tests.support.tampering import tampering


def test_changes_to_what_guards_read_are_noticed(reviewed_log):
    erase(reviewed_log.database, "c", "admin")
    accounts.add(reviewed_log.database, "maria", "admin", "admin")
    accounts.add(reviewed_log.database, "maria", "viewer", "admin")
    accounts.add(reviewed_log.database, "gone", "admin", "admin")
    accounts.remove(reviewed_log.database, "gone", "admin")
    assert reviewed_log.seal().problems() == ""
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
        with tampering(reviewed_log, statement.replace(", NULL", ", CAST(NULL AS BIGINT)")):
            assert problem in reviewed_log.problems(), statement


class FirstReleaseLog:
    """A copy of the SQLite log that the first release wrote."""

    def __init__(self, folder):
        shutil.copytree(Path(__file__).parents[2] / "release/fixtures/sqlite", folder)
        self.database = Database(f"sqlite:///{folder}/audit.db")
        self.keys = Keys(self.database, folder / "keys")

    def execute(self, statement, *rows):
        return execute(self.database, statement, *rows)

    def problems(self):
        trusted = read_public_keys(self.keys.public_file)
        return verify(self.database, trusted, self.keys.checkpoint()).problems

    def close(self):
        self.database.close()


def test_a_log_of_the_first_release_is_vouched_for_in_the_same_way(tmp_path):
    with closing(FirstReleaseLog(tmp_path / "released")) as log:
        latest_verdict = log.execute(sa.text(f"SELECT * FROM entries WHERE {LATEST_VERDICT}"))[0]
        record = latest_verdict["record_id"]
        always_caught = [
            CHANGE_KEY,
            "DELETE FROM tombstones",
            "UPDATE accounts SET role = 'ingest'",
        ]
        caught_after_upgrade = [
            "UPDATE tombstones SET mark = substr(mark, 2)",
            "UPDATE accounts SET secret = name",
        ]
        # The first round ends by running the sealer, which logs the upgrade.
        for statements in always_caught, always_caught + caught_after_upgrade:
            assert log.problems() == []
            assert state_of(log, record) == "sealed"
            for statement in statements:
                with tampering(log, statement):
                    assert log.problems(), statement
            with tampering(log, f"DELETE FROM entries WHERE {LATEST_VERDICT}"):
                assert state_of(log, record) == "broken"
            Sealer(log.database, log.keys).catch_up()
        with log.database.read() as transaction:
            assert len(entries.read(transaction, ["upgrade"], 10)) == 1
