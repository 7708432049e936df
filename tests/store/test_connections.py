"""Opening the database: private files, PgBouncer, and a server that does not answer."""

import os
import signal
import stat
from contextlib import closing, contextmanager

import psycopg
import pytest
import sqlalchemy as sa

import skewlight
from harness.running import audit_log, cli, cli_json, event_lines
from harness.servers import pgbouncer
from skewlight.store import postgres as postgres_connections
from skewlight.store.database import Database
from tests.support.models import payments

BACKEND = sa.select(sa.func.pg_backend_pid())


def test_a_new_sqlite_database_and_its_side_files_are_private(tmp_path):
    umask = os.umask(0)
    try:
        with closing(Database(f"sqlite:///{tmp_path}/audit.db")):
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    finally:
        os.umask(umask)
    assert modes == {"audit.db": 0o600, "audit.db-wal": 0o600, "audit.db-shm": 0o600}


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(skewlight.SkewlightError, match=r"nowhere/audit\.db: No such file"):
        Database(f"sqlite:///{tmp_path}/nowhere/audit.db")


def test_commands_work_behind_pgbouncer(postgres, bundle, run, tmp_path):
    events = b"\n".join(event_lines(bundle, payments(3_000, 1)))
    (tmp_path / "events").write_bytes(events)
    expected = audit_log(run.feed_bytes(events).database)
    erased_id, _ = min(expected)
    with pgbouncer(postgres.new_database()) as url:
        cli("run", bundle.folder, "--source", "events", "--db", url, cwd=tmp_path)
        cli("audit", "erase", erased_id, "--db", url, cwd=tmp_path)
        cli("audit", "verify", "--db", url, cwd=tmp_path)
        exported = cli_json("audit", "export", "--db", url, cwd=tmp_path)
    assert {record["id"] for record in exported} == {id for id, _ in expected} - {erased_id}


def test_nothing_is_left_in_the_sessions_that_pgbouncer_shares(postgres):
    timeout = "SHOW idle_in_transaction_session_timeout"
    with pgbouncer(postgres.new_database()) as url, closing(Database(url)) as database:
        for transaction in [database.read, database.write] * 10:
            with transaction() as connection:
                assert connection.scalar(sa.text(timeout)) == "20s"
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other_client:
            for _ in range(4):
                assert other_client.execute(timeout).fetchall() == [("0",)]
                assert other_client.execute("TABLE pg_prepared_statements").fetchall() == []


@contextmanager
def frozen(process_id):
    os.kill(process_id, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process_id, signal.SIGCONT)


def test_a_pooled_connection_to_a_frozen_server_is_replaced(postgres, monkeypatch):
    with closing(Database(postgres.new_database())) as database:
        monkeypatch.setattr(postgres_connections, "PING_TIMEOUT", 0.5)
        with database.read() as connection:
            backend = connection.scalar(BACKEND)
        with frozen(backend), database.read() as connection:
            assert connection.scalar(BACKEND) != backend


def test_a_statement_gives_up_on_a_frozen_server(postgres, monkeypatch):
    with closing(Database(postgres.new_database())) as database:
        monkeypatch.setattr(postgres_connections, "STATEMENT_TIMEOUT", 1)
        with (
            pytest.raises(sa.exc.OperationalError, match="did not answer within 1 seconds"),
            database.write() as connection,
            frozen(connection.scalar(BACKEND)),
        ):
            connection.scalar(BACKEND)
        monkeypatch.undo()
        with database.write() as connection:
            assert connection.scalar(BACKEND)


def test_the_url_overrides_the_network_settings(postgres):
    url = postgres.new_database() + "?keepalives_idle=99"
    with closing(Database(url)) as database, database.read() as connection:
        settings = connection.connection.dbapi_connection.info.get_parameters()
    assert (settings["keepalives_idle"], settings["tcp_user_timeout"]) == ("99", "30000")
