"""Give a SQLite and a PostgreSQL database the same history, and keep what the release showed."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import joblib
import requests
from make_bundles import draw_payments, draw_readings, draw_scans, encode_png
from tests.support.running import free_port, wait_for
from tests.support.servers import Postgres, program

import skewlight

START = datetime(2026, 3, 1, tzinfo=UTC)
#: Of the lines of second.jsonl, how many were explained, and how many were at least read.
EXPLAINED_LINES = 1_000
READ_LINES = 1_200


def payment_events(bundle_folder: str, payments, first_number: int) -> list[dict]:
    predictions = skewlight.load(bundle_folder).predict(payments).ravel()
    rows = json.loads(payments.to_json(orient="records"))
    events = []
    for number, (features, prediction) in enumerate(
        zip(rows, predictions, strict=True), first_number
    ):
        event = {
            "id": f"payment-{number}",
            "time": int((START + timedelta(seconds=10 * number)).timestamp()),
            "features": features,
            "prediction": round(float(prediction), 4),
        }
        if features["amount"] > 150:
            event["context"] = {"customer": f"Zoë {number}", "basket": number % 7}
        events.append(event)
    return events


def write_lines(path: str, events: list[dict]) -> None:
    lines = [json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events]
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_events() -> None:
    Path("events").mkdir()
    payments = draw_payments(200, seed=10)
    # These are certain to be rare, and so to have records.
    payments.loc[:3, "amount"] = [310, 320, 330, 340]
    events = payment_events("bundles/callable", payments, 0)
    events += [{"id": "payment-0", "label": 1}, {"id": "payment-2", "label": 0}]
    events.append({"id": "payment-broken", "features": "none", "prediction": 0.1})
    write_lines("events/first.jsonl", events)

    # The release never reads the last 300 lines.
    payments = draw_payments(READ_LINES + 300, seed=11).astype({"shop": str})
    # One alert is for ages that turn into months.
    payments.loc[500:, "age"] *= 12
    payments.loc[10::40, ["amount", "age", "shop"]] = [300, 20, "web"]
    events = payment_events("bundles/xgboost", payments, 1_000)
    events[700]["features"]["amount"] = "a lot"
    write_lines("events/second.jsonl", events)

    scans = [{"scan": encode_png(scan)} for scan in draw_scans(3, seed=12)]
    write_model_events("scan", scans, skewlight.load("bundles/image_callable").predict(scans))

    # The other alert is for the bundle that is not the model that is served.
    readings = draw_readings(500, seed=13).clip(-1, 0.5)
    readings.loc[::4, "heat"] = -999
    served = joblib.load("missing_marker.joblib").predict_proba(readings)[:, 1]
    write_model_events("reading", readings.to_dict("records"), served)


def write_model_events(noun: str, rows: list[dict], predictions) -> None:
    events = [
        {
            "id": f"{noun}-{number}",
            "time": int(START.timestamp()) + number,
            "features": features,
            "prediction": round(float(predictions[number]), 4),
        }
        for number, features in enumerate(rows)
    ]
    write_lines(f"events/{noun}s.jsonl", events)


class Installation:
    """The release's command line on one database. What is worth keeping goes into `folder`."""

    def __init__(self, folder: str, url: str):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.settings = Path(f"{folder}.toml")
        self.settings.write_text(f'db = "{url}"\nkeys = "{folder}-keys"\nbundles = "bundles"\n')

    def command(self, *arguments) -> list[str]:
        return [sys.executable, "-m", "skewlight", *map(str, arguments), "--config", self.settings]

    def run(self, *arguments) -> str:
        return subprocess.check_output(self.command(*arguments), text=True)

    def read(self, *arguments) -> list[dict]:
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def save(self, name: str, content: object) -> None:
        (self.folder / name).write_text(json.dumps(content) + "\n")

    def consume(self, line_count: int, *options: str) -> None:
        lines = Path("events/second.jsonl").read_bytes().splitlines(keepends=True)
        Path("growing.jsonl").write_bytes(b"".join(lines[:line_count]))
        self.run("run", "bundles/xgboost", "--source", "growing.jsonl", *options)


def give_verdicts(installation: Installation, token: str) -> None:
    address = f"127.0.0.1:{free_port()}"
    session = requests.Session()
    session.headers["Authorization"] = f"Bearer {token}"

    def is_ready() -> bool:
        try:
            return session.get(f"http://{address}/readyz").ok
        except requests.ConnectionError:
            return False

    verdicts = [
        ("payment-0", "unsure", "Asked the shop."),
        ("payment-0", "correct", "The shop confirms: Zoë's card was stolen."),
        ("payment-2", "incorrect", "This note is erased with its record."),
        ("payment-1010", "incorrect", ""),
    ]
    with subprocess.Popen(installation.command("serve", "--listen", address)) as server:
        try:
            wait_for(is_ready)
            for event_id, verdict, note in verdicts:
                queue = session.get(f"http://{address}/api/records", params={"id": event_id})
                number = queue.json()["records"][0]["record"]
                session.post(
                    f"http://{address}/api/records/{number}/verdicts",
                    json={"verdict": verdict, "note": note},
                ).raise_for_status()
        finally:
            server.terminate()


def write_history(installation: Installation) -> None:
    run = installation.run
    run("models", "add", "bundles/callable", "--stage", "live")
    run("run", "bundles/callable", "--source", "events/first.jsonl")
    run("run", "bundles/image_callable", "--source", "events/scans.jsonl", "--sample-rate", 1)
    run("run", "bundles/missing_marker", "--source", "events/readings.jsonl", "--sample-rate", 0.02)
    run("models", "add", "bundles/xgboost", "--stage", "live")
    run("audit", "rotate-key", "--note", "Yearly rotation")
    installation.consume(EXPLAINED_LINES)

    token = run("accounts", "add", "maria", "reviewer").strip()
    give_verdicts(installation, token)
    run("alerts", "acknowledge", 2, "--note", "The vendor is on it.")
    run("audit", "hold", "--id", "payment-1", "--note", "Dispute 12")
    run("audit", "hold", "--id", "payment-3", "--note", "Dispute 13")
    holds = installation.read("audit", "log", "--holds")
    settled = next(hold for hold in holds if hold["note"] == "Dispute 13")
    run("audit", "release", settled["entry"], "--note", "Settled")
    run("audit", "erase", "payment-2", "--note", "Request 4711")
    installation.consume(READ_LINES, "--role", "consumer")

    run("audit", "export", "--out", installation.folder / "export.jsonl")
    run("audit", "export", "--out", installation.folder / "export.csv", "--verdict", "any")
    run("audit", "export", "--out", installation.folder / "export.parquet", "--verdict", "any")
    period = ["--since", "2026-03-01", "--until", "2026-03-02"]
    run("audit", "reconcile", *period, "--out", installation.folder / "reconciliation.json")
    shown = {
        "token": token,
        "status": installation.read("status"),
        "alerts": installation.read("alerts"),
        "rejects": installation.read("rejects"),
        "accounts": installation.read("accounts", "list"),
        "holds": installation.read("audit", "log", "--holds"),
        "log": installation.read("audit", "log"),
        "verification": installation.read("audit", "verify")[0],
    }
    assert [alert["state"] for alert in shown["alerts"]] == ["open", "acknowledged"]
    installation.save("shown.json", shown)
    shutil.copytree(f"{installation.folder}-keys", installation.folder / "keys")


def finish_pending_work(installation: Installation) -> None:
    """Keep the records that the release makes of the pending work, once the database is saved."""
    before = {record["id"] for record in installation.read("audit", "export", "--no-proofs")}
    installation.consume(READ_LINES)
    records = installation.read("audit", "export", "--no-proofs")
    installation.save("pending.json", [record for record in records if record["id"] not in before])


def make_databases() -> None:
    write_events()

    installation = Installation("sqlite", "sqlite:///audit.db")
    write_history(installation)
    assert not Path("audit.db-wal").exists(), "The file alone must hold the whole database."
    shutil.copy("audit.db", installation.folder)
    finish_pending_work(installation)

    with closing(Postgres()) as server:
        url = server.new_database()
        installation = Installation("postgres", url)
        write_history(installation)
        dump = subprocess.check_output([program("pg_dump"), "--no-owner", url], text=True)
        # Only recent versions of psql know the commands \restrict and \unrestrict.
        dump = re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump)
        (installation.folder / "dump.sql").write_text(dump)
        finish_pending_work(installation)
