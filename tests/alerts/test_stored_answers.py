"""The silences and accepts that the first release stored, and the commands about them."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from harness.running import ROOT
from skewlight.cli.status_commands import alerts

FAR_FUTURE = 4e9


@pytest.fixture
def released_log(tmp_path):
    """Alert 1 is silenced by a silence of all versions. Alert 2 is accepted, and not yet resolved.

    Alert 3 is a copy of alert 1 for another version, which that silence has muted too.
    """
    folder = shutil.copytree(ROOT / "tests/release/fixtures/sqlite", tmp_path / "log")
    with closing(sqlite3.connect(folder / "audit.db")) as connection, connection:
        connection.executescript(
            f"""
            UPDATE alerts SET state = 'silenced', body = json_set(body, '$.state', 'silenced')
                WHERE id = 1;
            UPDATE alerts SET body = json_set(body, '$.accepted', json('true')) WHERE id = 2;
            CREATE TEMP TABLE copy AS SELECT models.* FROM models, alerts
                WHERE alerts.id = 1 AND models.id = alerts.model_id;
            UPDATE copy SET id = 99, version = 'next', digest = 'next', stage = 'shadow';
            INSERT INTO models SELECT * FROM copy;
            INSERT INTO alerts SELECT 3, 99, severity, state, body FROM alerts WHERE id = 1;
            INSERT INTO silences SELECT name, 'feature:' || json_extract(body, '$.head.feature'),
                {FAR_FUTURE} FROM copy, alerts WHERE alerts.id = 1;
            INSERT INTO entries (kind, actor, made_at, facts, commitment) VALUES
                ('alert', 'ana', 1.8e9, '{{"alert":1,"action":"silence","seconds":2e9}}', x''),
                ('alert', 'ben', 1.8e9, '{{"alert":2,"action":"accept"}}', x'');
            """
        )
    return folder


def test_they_are_kept_listed_and_ended(released_log):
    def command(*arguments, exit_code=0):
        result = CliRunner().invoke(
            alerts, ["--db", f"sqlite:///{released_log}/audit.db", *arguments]
        )
        assert result.exit_code == exit_code, result.exception
        return result.stdout

    def listed(*arguments):
        return [json.loads(line) for line in command(*arguments, "--json").splitlines()]

    def states():
        return [alert["state"] for alert in listed()]

    assert states() == ["silenced", "resolved", "open"]
    (silence,) = listed("silences")
    assert (silence["by"], silence["repeats"], silence["muted_alerts"]) == ("ana", True, [1])
    assert silence["until"] == "2096-10-02T07:06:40Z"
    assert "ana" in command("silences")
    assert [(accept["alert"], accept["by"]) for accept in listed("accepts")] == [(2, "ben")]

    keys = "--keys", str(released_log / "keys")
    assert command("silence", "1", "--for", "0", *keys) == "Alert 1 is no longer silenced.\n"
    command("unsilence", "1", *keys, exit_code=1)
    command("unaccept", "2", *keys)
    assert states() == ["open", "acknowledged", "open"]
    assert listed("silences") == listed("accepts") == []
