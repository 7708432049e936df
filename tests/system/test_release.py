"""What the first release stored still opens, verifies and goes on working.

These tests use only what the user docs promise, so that they outlast any change of the internals.
tests/release/README.md describes the fixtures.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import requests
from click.testing import CliRunner

import skewlight
from harness import running
from harness.servers import program

FIXTURES = Path(__file__).parents[1] / "release" / "fixtures"
SOUND_BUNDLES = [
    "keras",
    "saved_model",
    "xgboost",
    "lightgbm",
    pytest.param(
        "sklearn_trees",
        marks=pytest.mark.skipif(
            sys.version_info >= (3, 12),
            reason="scikit-learn 1.10, which is pinned from Python 3.12, cannot load 1.9's trees.",
        ),
    ),
    "sklearn_black_box",
    "onnx",
    "callable",
    "blend",
    "image_keras",
    "image_callable",
    "text_keras",
    "text_sklearn",
]
SIGNED_FILES = ["export.jsonl", "export.csv", "export.parquet", "reconciliation.json"]
#: These say how an explanation was computed, which a later version may do better.
COMPUTATION_KEYS = ("error", "approximation_error")
#: The rest of a model's status is a judgement, which depends on the clock and on the version.
STATUS_KEYS = (
    "model",
    "version",
    "stage",
    "bundle_digest",
    "events",
    "rejected",
    "sampled",
    "explained",
    "pending",
)
ERASED_ID = "payment-2"
HELD_ID = "payment-1"
ONCE_HELD_ID = "payment-3"


def assert_kept(today, released, tolerance=0.0, where="the result"):
    """Assert that all that the release showed is still shown. Objects may have gained keys."""
    if isinstance(released, dict):
        assert released.keys() <= today.keys(), f"Keys are missing from {where}."
        for key, value in released.items():
            assert_kept(today[key], value, tolerance, f"{where}[{key!r}]")
    elif isinstance(released, list):
        assert len(today) == len(released), f"The length of {where} differs."
        for index, value in enumerate(released):
            assert_kept(today[index], value, tolerance, f"{where}[{index}]")
    elif isinstance(released, float):
        assert today == pytest.approx(released, rel=0, abs=tolerance), f"{where} differs."
    else:
        assert today == released, f"{where} differs."


def without(keys, objects):
    return [{key: value for key, value in each.items() if key not in keys} for each in objects]


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def invoke(*arguments, exit_code=0):
    """Run the `skewlight` command in this process, which saves its imports."""
    command = entry_points(group="console_scripts")["skewlight"].load()
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the fixtures as the working folder, where callables are looked for."""
    copy = shutil.copytree(FIXTURES, tmp_path / "release")
    monkeypatch.chdir(copy)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return copy


class Installation:
    """A copy of one of the release's databases, and the command line with its settings."""

    def __init__(self, folder, kind, url):
        self.folder = folder
        self.files = folder / kind
        self.shown = json.loads((self.files / "shown.json").read_text())
        self.released_records = parse_lines((self.files / "export.jsonl").read_text("utf-8"))
        settings = f'db = "{url}"\nkeys = "{kind}/keys"\nbundles = "bundles"\n'
        (folder / "skewlight.toml").write_text(settings)

    def read(self, *arguments, exit_code=0):
        return parse_lines(invoke(*arguments, "--json", exit_code=exit_code).stdout)

    def consume(self, *files):
        """A run changes its process's logging and signal handlers, so it gets its own."""
        sources = [argument for file in files for argument in ("--source", file)]
        running.cli("run", "bundles/xgboost", *sources, cwd=self.folder)

    def records(self):
        return {record["id"]: record for record in self.read("audit", "export", "--no-proofs")}

    def status(self, version):
        statuses = {(row["model"], row["version"]): row for row in self.read("status")}
        return statuses["payments", version]

    def assert_records_kept(self):
        records = self.records()
        for released in without(["seal"], self.released_records):
            assert_kept(records[released["id"]], released, where=released["id"])


@pytest.fixture(params=["sqlite", "postgres"])
def installation(request, folder):
    if request.param == "sqlite":
        return Installation(folder, "sqlite", "sqlite:///sqlite/audit.db")
    url = request.getfixturevalue("postgres").new_database()
    restore = [program("psql"), "--set", "ON_ERROR_STOP=1", "--file", "postgres/dump.sql", url]
    subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    return Installation(folder, "postgres", url)


def open_bundle(name):
    """Return the bundle, pinned to the release's digest, and the release's answers."""
    answers = json.loads(Path(f"explained/{name}.json").read_text())
    return skewlight.load(f"bundles/{name}", answers["digest"]), answers


@pytest.mark.parametrize("name", SOUND_BUNDLES)
def test_a_bundle_explains_as_it_did(folder, name):
    bundle, answers = open_bundle(name)
    rows = f"explained/{name}.rows.jsonl"

    assert_kept(bundle.predict(rows).tolist(), answers["predictions"], tolerance=1e-5)
    explanations = without(COMPUTATION_KEYS, answers["explanations"])
    assert_kept(list(bundle.explain(rows)), explanations, tolerance=1e-3)


def test_a_bundle_still_has_its_kept_rows(folder):
    bundle, answers = open_bundle("xgboost")
    rows, labels = bundle.kept_rows

    assert len(rows) == len(labels) == 1_000
    assert set(labels) == {0, 1}
    # The pinned rows are the first of the training table.
    assert_kept(bundle.predict(rows[:6]).tolist(), answers["predictions"], tolerance=1e-5)


def test_a_bundle_that_the_release_read_wrongly_still_opens(folder):
    bundle, _ = open_bundle("missing_marker")

    assert (bundle.name, bundle.version) == ("missing_marker", "1")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("name", SIGNED_FILES)
def test_a_signed_file_verifies_without_a_database(folder, kind, name):
    (public_key,) = folder.glob(f"{kind}/keys/*/public.pem")

    result = invoke("audit", "verify", f"{kind}/{name}", "--public-key", public_key, "--json")

    assert json.loads(result.stdout)["intact"]


def test_a_database_shows_what_it_showed(installation):
    shown = installation.shown

    (verification,) = installation.read("audit", "verify")
    assert verification["intact"]
    assert verification["records"] == shown["verification"]["records"]
    assert verification["erased"] == 1

    statuses = [{key: status[key] for key in STATUS_KEYS} for status in shown["status"]]
    assert_kept(installation.read("status"), statuses)
    assert_kept(installation.read("alerts"), shown["alerts"])
    assert_kept(installation.read("rejects"), shown["rejects"])
    assert_kept(installation.read("accounts", "list"), shown["accounts"])
    assert_kept(installation.read("audit", "log", "--holds"), shown["holds"])
    # An upgrade may add entries of its own, and the newest come first.
    assert_kept(installation.read("audit", "log")[-len(shown["log"]) :], shown["log"])
    assert len(installation.records()) == len(installation.released_records)
    installation.assert_records_kept()


def test_records_replay_from_their_bundles(installation):
    # These are of a retired callable, of live trees, and of a stored image.
    for record_id in ("payment-0", "payment-1010", "scan-0"):
        (replay,) = installation.read("audit", "replay", record_id)

        assert replay["identical"], record_id


def test_holds_are_as_the_release_left_them(installation):
    assert "hold" in invoke("audit", "erase", HELD_ID, exit_code=1).stderr
    invoke("audit", "erase", ONCE_HELD_ID)
    assert HELD_ID in installation.records()
    assert ONCE_HELD_ID not in installation.records()

    invoke("audit", "release", installation.shown["holds"][0]["entry"])
    invoke("audit", "erase", HELD_ID)

    assert HELD_ID not in installation.records()
    assert installation.read("audit", "verify")[0]["erased"] == 3


def test_a_database_finishes_its_work_and_takes_more_events(installation):
    before = installation.status("2")
    released_pending = json.loads((installation.files / "pending.json").read_text())
    assert before["pending"] == len(released_pending) > 0
    # Of second.jsonl the release left 300 lines unread, and of first.jsonl none.
    rare_record = next(record for record in released_pending if record["reason"] == "rare")
    rare = {key: rare_record[key] for key in ("features", "prediction")}
    later_events = [
        rare | {"id": event_id, "time": "2026-03-01T08:00:00Z"}
        for event_id in (ERASED_ID, "payment-new")
    ]
    later_events.append({"id": HELD_ID, "label": 0})
    Path("later.jsonl").write_text("".join(json.dumps(event) + "\n" for event in later_events))

    installation.consume("events/first.jsonl", "events/second.jsonl", "later.jsonl")

    after = installation.status("2")
    assert after["events"] == before["events"] + 300 + 1
    assert after["suppressed"] == 1
    assert after["pending"] == 0
    assert after["rejected"] == before["rejected"]
    assert installation.status("1")["events"] == 200
    assert installation.status("1")["stage"] == "retired"

    records = installation.records()
    for released in without([*COMPUTATION_KEYS, "seal"], released_pending):
        assert_kept(records[released["id"]], released, tolerance=1e-5, where=released["id"])
    assert records["payment-2450"]["reason"] == "rare"
    assert records["payment-new"]["version"] == "2"
    assert records[HELD_ID]["label"] == 0
    assert ERASED_ID not in records
    assert "hold" in invoke("audit", "erase", HELD_ID, exit_code=1).stderr

    # No fault has ended, so each alert stays as it was, and is not raised a second time.
    alerts = installation.read("alerts")
    for released in installation.shown["alerts"]:
        same_cause = [
            (alert["id"], alert["state"])
            for alert in alerts
            if (alert["kind"], alert["feature"]) == (released["kind"], released["feature"])
        ]
        assert same_cause == [(released["id"], released["state"])]

    # The log still holds all that it held at the release's last checkpoint.
    (checkpoint,) = FIXTURES.glob(f"{installation.files.name}/keys/*/checkpoint.json")
    assert installation.read("audit", "verify", "--checkpoint", checkpoint)[0]["intact"]
    (verification,) = installation.read("audit", "verify")
    assert verification["records"] == len(records)
    assert verification["unsealed"] == 0
    invoke("audit", "export", "--out", "today.parquet")
    invoke("audit", "verify", "today.parquet")
    invoke("audit", "reconcile", "--since", "2026-03-01", "--until", "2026-03-02")


def test_an_account_signs_in_and_gives_a_verdict(installation):
    address = f"127.0.0.1:{running.free_port()}"
    session = requests.Session()
    session.headers["Authorization"] = f"Bearer {installation.shown['token']}"

    def find_record():
        with suppress(requests.ConnectionError):
            response = session.get(f"http://{address}/api/records", params={"id": "payment-0"})
            response.raise_for_status()
            return response.json()["records"][0]["record"]

    log = installation.folder / "web.log"
    with running.start("run", "--role", "web", "--listen", address, log=log) as server:
        try:
            number = running.wait_for(find_record)
            session.get(f"http://{address}/records/{number}").raise_for_status()
            verdicts = f"http://{address}/api/records/{number}/verdicts"
            session.post(verdicts, json={"verdict": "incorrect"}).raise_for_status()
        finally:
            server.terminate()

    verdicts = installation.records()["payment-0"]["verdicts"]
    assert [verdict["verdict"] for verdict in verdicts] == ["unsure", "correct", "incorrect"]
    assert {verdict["reviewer"] for verdict in verdicts} == {"maria"}
    assert installation.read("audit", "verify")[0]["intact"]


def test_a_database_changed_before_the_upgrade_does_not_verify(folder):
    """A migration must not vouch for what it finds. The SQL is for the release's tables."""
    with closing(sqlite3.connect("sqlite/audit.db")) as connection, connection:
        connection.execute("UPDATE explanations SET output = -output WHERE record_id = 1")
    installation = Installation(folder, "sqlite", "sqlite:///sqlite/audit.db")

    (verification,) = installation.read("audit", "verify", exit_code=1)

    assert not verification["intact"]
    with pytest.raises(AssertionError, match=r"payment-0\['output'\] differs"):
        installation.assert_records_kept()


def test_a_changed_export_does_not_verify(folder):
    export = Path("sqlite/export.jsonl")
    export.write_bytes(export.read_bytes().replace(b'"correct"', b'"incorrect"', 1))
    (public_key,) = folder.glob("sqlite/keys/*/public.pem")

    result = invoke("audit", "verify", export, "--public-key", public_key, "--json", exit_code=1)

    assert not json.loads(result.stdout)["intact"]


def test_a_changed_bundle_does_not_open(folder):
    with Path("bundles/xgboost/model.json").open("a") as model_file:
        model_file.write(" ")

    with pytest.raises(skewlight.SkewlightError, match=r"model\.json"):
        open_bundle("xgboost")
