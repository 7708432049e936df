"""An export can be verified offline in every format, and any change to it is caught."""

import csv
import json
import shutil

import pyarrow.parquet
import pytest
import sqlalchemy as sa

from harness.running import cli, cli_json, event
from skewlight.audit import reviews
from skewlight.audit.export_files import FORMATS
from skewlight.audit.sealing import proofs, sealer
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.offline import verify_file
from skewlight.audit.sealing.sealed_export import SealedExport
from skewlight.store import tables
from skewlight.store.database import Database
from skewlight.store.listings import Selection
from tests.support.logs import Log, write_export
from tests.support.models import payments

#: Text that a spreadsheet, a CSV reader or a browser could mistake for something else.
AWKWARD_TEXT = "=cmd()|\"',;<b>\n"


@pytest.fixture
def log(bundle, tmp_path, monkeypatch):
    """Thirteen records in small batches, with two verdicts and a label."""
    monkeypatch.setattr(sealer, "BATCH_SIZE", 5)
    log = Log(Database(f"sqlite:///{tmp_path}/skewlight.db"), bundle, tmp_path, rate=1)
    log.add(
        *(
            event(f"e{number}", 0.9 if number % 2 else 0.1, {"age": 20 + number})
            for number in range(12)
        )
    )
    log.add(
        event(AWKWARD_TEXT, features={"shop": AWKWARD_TEXT}, context=AWKWARD_TEXT),
        b'{"id":"e3","label":1}',
    )
    for event_id in "e3", AWKWARD_TEXT:
        reviews.give_verdict(
            log.database, log.number(event_id), "incorrect", "@reviewer", AWKWARD_TEXT
        )
    yield log
    log.database.close()


def export(log, path, keys=None, **selection):
    lines = SealedExport(log.database, keys or log.keys, Selection(**selection), "auditor")
    return write_export(path, lines)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("selection", "count"),
    [
        ({}, 13),
        ({"reason": "rare"}, 7),
        ({"decision": "0"}, 6),
        ({"verdict": "incorrect"}, 2),
        ({"id": "e3"}, 1),
    ],
)
def test_an_export_verifies_with_the_public_key_alone(log, tmp_path, kind, selection, count):
    result = verify_file(export(log, tmp_path / f"out.{kind}", **selection), log.trusted)
    assert result.problems == []
    assert result.records == count
    assert "auditor exported it" in result.remarks[0]
    assert "e3" not in str(log.execute(sa.select(tables.entries.c.facts).filter_by(kind="export")))


def test_every_change_to_an_export_is_caught(log, tmp_path):
    path = export(log, tmp_path / "out.jsonl")
    lines = list(map(json.loads, path.read_bytes().splitlines()))

    def problems(changed, trusted=log.trusted):
        path.write_text("".join(json.dumps(line) + "\n" for line in changed))
        return " ".join(verify_file(path, trusted).problems)

    def problems_with_fourth_line(line):
        return problems([*lines[:3], line, *lines[4:]])

    assert problems(lines) == ""
    assert lines[3]["label"] == 1
    assert lines[3]["verdicts"][0]["note"] == AWKWARD_TEXT
    for key in [*lines[3], "added"]:
        assert "Record 4 of the file" in problems_with_fourth_line(lines[3] | {key: "other"}), key
    assert "other columns" in problems_with_fourth_line(
        {key: value for key, value in lines[3].items() if key != "verdicts"}
    )
    unreviewed = {"verdict": None, "verdicts": [], "label": None}
    bare = {"record": lines[3]["seal"]["record"]}
    assert problems([*lines[:3], lines[3] | unreviewed | {"seal": bare}, *lines[4:]])
    assert "has 12 records, but 13 were exported" in problems(lines[:2] + lines[3:])
    assert "another order" in problems([lines[0], lines[2], lines[1], *lines[3:]])
    assert "its end is cut off" in problems(lines[:-1])
    assert "is empty" in problems([])
    other_keys = Keys(log.database, tmp_path / "other")
    other_keys.make_key()
    log.keys = other_keys
    assert "not among the public keys" in problems(lines, log.trusted)


def test_a_record_changed_before_the_export_fails_offline(log, tmp_path):
    log.execute(tables.explanations.update().filter_by(record_id=2).values(output=0))
    problems = verify_file(export(log, tmp_path / "out.csv"), log.trusted).problems
    assert problems == ["Record 2 of the file (id 'e1') is not what was sealed."]


def test_without_a_sealer_an_export_is_whole_but_unproved(log, tmp_path, monkeypatch):
    monkeypatch.setattr(proofs, "_SEALER_WAIT_SECONDS", 0)
    log.feed_bytes(event("unsealed"))
    path = export(log, tmp_path / "out.jsonl", Keys(log.database, tmp_path / "elsewhere"))
    assert len(path.read_bytes().splitlines()) == 14
    assert "has no proofs" in verify_file(path, log.trusted).problems[0]


def test_awkward_text_survives_every_format_and_is_no_formula(log, tmp_path):
    paths = {kind: export(log, tmp_path / f"out.{kind}", id=AWKWARD_TEXT) for kind in FORMATS}
    record = json.loads(paths["jsonl"].read_bytes())
    with paths["csv"].open(newline="") as file:
        (row,) = csv.DictReader(file)
    (cells,) = pyarrow.parquet.read_table(paths["parquet"]).to_pylist()
    assert record["id"] == AWKWARD_TEXT
    assert row["id"] == "'" + AWKWARD_TEXT
    assert cells["id"] == AWKWARD_TEXT
    assert set(record) == set(row) == set(cells) - {"other_features", "other_attributions"}
    assert json.loads(row["features"]) == record["features"]
    assert cells["features"]["shop"] == AWKWARD_TEXT
    for name in "context", "verdicts":
        assert json.loads(row[name]) == json.loads(cells[name]) == record[name]
    for cell in row.values():
        assert cell[:1] not in tuple("=+-@") or float(cell) < 0


def test_the_audit_commands_work_together_and_notice_damage(log, tmp_path):
    def audit(*arguments, **settings):
        return cli("audit", *arguments, cwd=tmp_path, env={"SKEWLIGHT_KEYS": "keys"}, **settings)

    log.feed(payments(1_000, 2).assign(age=-300.0))
    cli("alerts", "acknowledge", log.pages()[0]["id"], "--keys", "keys", cwd=tmp_path)
    assert log.verify().unsealed == 0
    assert "no outside checkpoint" in cli("audit", "verify", cwd=tmp_path, fails=True)
    audit("hold", "--id", "e1", "--note", "Case 1")
    assert "Legal hold" in audit("erase", "e1", fails=True)
    assert "records: 1" in audit("erase", "e2")
    assert "The key is now" in audit("rotate-key")
    audit("export", "--out", "all.parquet")
    audit("reconcile", "--out", "report.json")
    assert "Intact: 1,012 records" in audit("verify")
    kinds = [entry["kind"] for entry in cli_json("audit", "log", cwd=tmp_path)][::-1]
    assert kinds == [
        "key",
        "alert",
        "hold",
        "erasure",
        "key",
        "export",
        "exported",
        "reconciliation",
    ]

    auditors_folder = tmp_path / "away"
    auditors_folder.mkdir()
    for path in tmp_path / "all.parquet", tmp_path / "report.json", log.keys.public_file:
        shutil.copy(path, auditors_folder)
    offline = "audit", "verify", "--public-key", "public.pem"
    assert cli_json(*offline, "all.parquet", cwd=auditors_folder)[0]["records"] == 1_012
    assert "made this reconciliation" in cli(*offline, "report.json", cwd=auditors_folder)
    report = auditors_folder / "report.json"
    report.write_text(report.read_text().replace('"erased": 0', '"erased": 1'))
    assert "Not intact" in cli(*offline, "report.json", cwd=auditors_folder, fails=True)

    assert cli_json("audit", "replay", "e3", cwd=tmp_path)[0]["identical"]
    log.execute(tables.explanations.update().filter_by(record_id=4).values(attributions=bytes(20)))
    assert "not what its bundle computes" in audit("replay", "e3", fails=True)
    assert "Not intact" in audit("verify", fails=True)
