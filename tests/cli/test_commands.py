"""The command line, run in its own process as a user would run it."""

import json
import re
import shutil
import subprocess
from contextlib import closing, suppress

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

import skewlight
from harness.running import (
    cli,
    cli_json,
    command,
    environment,
    event_lines,
    free_port,
    start,
    wait_for,
)
from harness.web import Client, serving
from skewlight.store.database import Database
from tests.support import models

EXPLAIN_KEYS = {
    "attributions",
    "output",
    "baseline",
    "baseline_output",
    "class",
    "scale",
    "method",
    "error",
}
TOKEN = "a-long-ingest-token"


def test_from_a_table_to_an_alert(tmp_path):
    models.payments(3_000, 0).to_csv(tmp_path / "train.csv", index=False)
    models.payments(2, 1).to_parquet(tmp_path / "rows.parquet")
    shown = cli(
        "register",
        models.PAYMENTS,
        "train.csv",
        "--out",
        "b",
        "--name",
        "pay",
        "--threshold",
        0.55,
        cwd=tmp_path,
    )
    assert re.search(r"shop +4 categories +(north|south)", shown)
    assert "class 1 (a probability at or above 0.55)" in shown
    assert [
        set(row) >= EXPLAIN_KEYS for row in cli_json("explain", "b", "rows.parquet", cwd=tmp_path)
    ] == [True, True]
    assert "Row 2" in cli("explain", "b", "rows.parquet", cwd=tmp_path)

    events = b"\n".join(
        [
            b"oops",
            *event_lines(
                skewlight.load(tmp_path / "b"), models.payments(1_000, 2).assign(age=18.0)
            ),
        ]
    )
    (summary,) = cli_json("run", "b", "--source", "-", cwd=tmp_path, input=events)
    assert cli_json("status", cwd=tmp_path) == [summary]
    assert (summary["model"], summary["events"], summary["rejected"], summary["pending"]) == (
        "pay",
        1_000,
        1,
        0,
    )
    cli("alerts", "silence", 1, "--for", "2h", cwd=tmp_path)
    (alert,) = cli_json("alerts", cwd=tmp_path)
    assert (alert["feature"], alert["severity"], alert["state"]) == ("age", "page", "silenced")
    assert alert["summary"] in cli("alerts", cwd=tmp_path)
    records = [json.loads(line) for line in cli("audit", "export", cwd=tmp_path).splitlines()]
    assert len(records) == summary["explained"]
    assert set(records[0]) >= EXPLAIN_KEYS | {
        "id",
        "time",
        "features",
        "prediction",
        "reason",
        "inclusion_probability",
        "bundle_digest",
    }
    assert cli("rejects", "--payloads", cwd=tmp_path) == "oops\n"


def test_options_from_a_file_and_a_variable(bundle, tmp_path):
    (tmp_path / "events").write_bytes(b"\n".join(event_lines(bundle, models.payments(50, 1))))
    (tmp_path / "skewlight.toml").write_text(
        'db = "sqlite:///file.db"\n[run]\nsample-rate = 1\n'
        'source = "events"\ntolerance.age.floor = 0.5\n'
    )
    assert cli_json("run", bundle.folder, cwd=tmp_path)[0]["sampled"] == 50
    assert cli_json("status", cwd=tmp_path)[0]["events"] == 50
    assert "no database at other.db" in cli(
        "status", cwd=tmp_path, env={"SKEWLIGHT_DB": "sqlite:///other.db"}, fails=True
    )
    (tmp_path / "skewlight.toml").write_text("sample_rat = 1")
    assert "'sample_rat' is not an option" in cli("status", cwd=tmp_path, fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "nowhere.jsonl"], "Cannot read nowhere.jsonl"),
        (["--source", "-", "--sample-rate", "5"], "at most 1"),
        (["--source", "-", "--tolerance", "agee.floor=1"], "'agee'"),
        (["--source", "-", "--db", "audit.db"], "takes a URL"),
        (["--source", "http", "--listen", "127.0.0.1:0"], "needs an --ingest-token"),
        ([], "needs a bundle and a --source"),
    ],
)
def test_refusals(bundle, tmp_path, arguments, message):
    assert message in cli("run", bundle.folder, *arguments, cwd=tmp_path, fails=True, input=b"")


def test_a_record_that_kills_its_worker_is_set_aside(tmp_path):
    rows = models.payments(300, 0)[["speed", "noise"]]
    bundle = skewlight.register("tests.support.models:deadly", rows, tmp_path / "b")
    poison = b'{"id": "poison", "features": {"speed": 13.25, "noise": 0}, "prediction": 0}'
    (tmp_path / "events").write_bytes(b"\n".join([*event_lines(bundle, rows[:5]), poison]))
    arguments = command("run", "b", "--source", "events", "--sample-rate", 1, "--lease", "0.2s")
    wait_for(
        lambda: (
            subprocess.run(
                arguments, cwd=tmp_path, env=environment(), capture_output=True
            ).returncode
            == 0
        )
    )
    assert [cli_json("status", cwd=tmp_path)[0][name] for name in ("explained", "rejected")] == [
        5,
        1,
    ]
    assert cli_json("rejects", cwd=tmp_path)[0]["payload"] == poison.decode()


def test_a_service_over_http(bundle, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    options = [
        "--source",
        "http",
        "--input-format",
        "kserve",
        "--ingest-token",
        TOKEN,
        "--listen",
        address,
        "--bundles",
        "shared",
    ]
    service = start("run", bundle.folder, *options, log=tmp_path / "log")
    url = f"http://{address}"

    def ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/readyz").ok

    def post(body, **headers):
        return requests.post(f"{url}/events", body, headers=headers, auth=("", TOKEN)).json()

    def samples():
        return {
            (s.name, s.labels.get("version"), s.labels.get("feature")): s.value
            for family in text_string_to_metric_families(requests.get(f"{url}/metrics").text)
            for s in family.samples
        }

    try:
        wait_for(ready)
        assert requests.get(f"{url}/healthz").ok
        lines = event_lines(bundle, models.payments(2_000, 1).assign(shop="Private Lane"))
        for headers in {}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic !"}:
            assert requests.post(f"{url}/events", lines[0], headers=headers).status_code == 401
        assert (
            post(b"\n".join(lines[:1_000]))
            == post(b"[" + b",".join(lines[1_000:]) + b"]")
            == {"received": 1_000}
        )
        for side, body in (
            ("response", {"predictions": [0.9]}),
            ("request", {"instances": [[1, 2, "west", 4, 5]]}),
        ):
            post(
                json.dumps(body),
                **{"Ce-Id": "k1", "Ce-Type": f"org.kubeflow.serving.inference.{side}"},
            )
        wait_for(lambda: samples().get(("skewlight_open_pages", "1", None)))
        assert (
            samples()["skewlight_events_total", "1", None],
            samples()["skewlight_unseen_ratio", "1", "shop"],
        ) == (2_001, 1)

        # A new version joins from the shared folder, while the service runs.
        new = skewlight.register(
            models.PAYMENTS,
            models.payments(500, 2),
            tmp_path / "elsewhere",
            name="payments",
            version="2",
            threshold=0.55,
        )
        shutil.copytree(new.folder, tmp_path / "shared" / "v2")
        cli("models", "add", new.folder, "--stage", "live", cwd=tmp_path)
        shutil.rmtree(new.folder)
        post(json.dumps({"id": "n", "version": 2, "features": {"age": 3}, "prediction": 0.99}))
        wait_for(lambda: samples().get(("skewlight_explained_total", "2", None)))
    finally:
        service.terminate()
    assert service.wait(20) == 0
    log = (tmp_path / "log").read_text()
    assert any("Alert 1" in json.loads(line)["message"] for line in log.splitlines())
    assert TOKEN not in log
    assert "Private" not in log


def test_the_demo_pages_on_its_break_and_its_decay_alone(tmp_path):
    pytest.importorskip("tensorflow")
    folder = tmp_path / "demo"
    # What an earlier demo has left must not be in the way.
    (folder / "skewlight.db.ledger" / "old").mkdir(parents=True)
    (folder / ".skewlight-demo").touch()
    printed = cli("demo", "--no-serve", "--dir", "demo", cwd=tmp_path)
    for sentence in "The break paged", "The shift is only a notice", "The decay paged":
        assert sentence in printed
    with (
        closing(Database(f"sqlite:///{folder}/skewlight.db")) as database,
        serving(database, self_reliant=False) as server,
        Client(server.url) as visitor,
    ):
        assert visitor.get("/api/records").ok
    pages = [alert for alert in cli_json("alerts", cwd=folder) if alert["severity"] == "page"]
    broken, decayed = sorted(pages, key=lambda alert: alert["cause"])
    assert (broken["cause"], broken["feature"], decayed["cause"]) == ("break", "humid", "decay")
    assert "'DL'" in decayed["summary"]
    assert f"skewlight impact {broken['id']} --out" in printed
    threshold = skewlight.load(folder / "bundle").output.threshold
    events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    records = cli_json("audit", "export", "--reason", "rare", cwd=folder)
    assert {record["id"] for record in records} == {
        event["id"] for event in events if event["prediction"] >= threshold
    }
    for record in records:
        assert sum(record["attributions"].values()) == pytest.approx(
            record["output"] - record["baseline_output"], abs=1e-4
        )
