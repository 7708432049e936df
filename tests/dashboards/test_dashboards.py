import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.running import ROOT, cli, free_port, wait_for
from harness.servers import http_server, program
from harness.web import serving
from skewlight import SkewlightError
from skewlight.dashboards.export import build_dashboards
from skewlight.dashboards.push import push
from skewlight.metrics.definitions import OF_PROCESS, StoredGauge
from skewlight.monitors.quartiles import quartile_shares
from skewlight.stats import bins
from skewlight.store.catalog import set_stage
from tests.support.grafana import grafana_server
from tests.support.models import payments

REVIEW = "https://review.example"
HERE = ROOT / "tests" / "grafana"
RULES = ROOT / "skewlight" / "dashboards" / "static" / "rules.yml"


def test_the_page_of_metrics_is_made_from_their_definitions():
    made = subprocess.check_output([sys.executable, "-m", "skewlight.metrics"], cwd=ROOT, text=True)
    assert (ROOT / "docs" / "metrics.md").read_text() == made


def test_rules_and_panels_name_only_metrics_that_exist():
    defined = {own.name for own in (*OF_PROCESS, *(member.value for member in StoredGauge))}
    used = re.findall(r"skewlight_\w+", RULES.read_text() + json.dumps(build_dashboards(REVIEW)))
    assert {name.removesuffix("_bucket") for name in used} <= defined


def test_promtool_passes_the_rules_and_their_tests():
    for arguments in ["check", "rules", RULES], ["test", "rules", HERE / "rules_test.yml"]:
        done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_export(tmp_path):
    cli("dashboards", "export", "out", "--review-url", f"{REVIEW}/", cwd=tmp_path)
    provisioned = yaml.safe_load(
        (tmp_path / "out/provisioning/dashboards/skewlight.yml").read_text()
    )
    folder = tmp_path / provisioned["providers"][0]["options"]["path"]
    boards = [json.loads(path.read_text()) for path in sorted(folder.iterdir())]
    assert [own["title"].split()[1] for own in boards] == ["Feature", "Models", "Pipeline"]
    for board in boards:
        assert {"model", "version"} <= {own["name"] for own in board["templating"]["list"]}
        assert any(own.get("url", "").startswith(f"{REVIEW}/?") for own in board["links"])
        covered = np.zeros((200, 24), int)
        for panel in board["panels"]:
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            place = panel["gridPos"]
            covered[place["y"] : place["y"] + place["h"], place["x"] : place["x"] + place["w"]] += 1
        assert (covered[: covered.any(axis=1).sum()] == 1).all()
    assert (tmp_path / "out/prometheus/rules.yml").read_text() == RULES.read_text()


def test_the_dashboards_pass_grafanas_schema(tmp_path):
    compiler = program(str(HERE / "node_modules/.bin/tsc"))
    (tmp_path / "node_modules").symlink_to(HERE / "node_modules")
    shutil.copy(HERE / "types.ts", tmp_path)

    def faults(boards):
        lines = ['import type { Board, Graph, Options } from "./types";']
        for board in boards:
            lines.append(f"({json.dumps(board)}) satisfies Board;")
            for panel in board["panels"]:
                options, custom = panel["options"], panel["fieldConfig"]["defaults"].get("custom")
                lines.append(f"({json.dumps(options)}) satisfies Options['{panel['type']}'];")
                lines.append(f"({json.dumps(custom or {})}) satisfies Graph;")
        (tmp_path / "boards.ts").write_text("\n".join(lines))
        flags = "--strict --noEmit --skipLibCheck --module esnext --moduleResolution bundler"
        command = [compiler, *flags.split(), "--target", "es2022", "boards.ts"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    boards = list(build_dashboards(REVIEW).values())
    assert faults(boards) == ""
    boards[0]["panels"][0]["gridPos"]["w"] = "wide"
    boards[1]["panels"][0]["options"]["legend"]["placement"] = "nowhere"
    boards[2]["templating"]["list"][0]["type"] = "unknown"
    assert faults(boards).count("error TS") == 3


def test_push_can_be_repeated(tmp_path):
    with grafana_server() as grafana:
        printed = cli(
            "dashboards", "push", grafana.url, cwd=tmp_path, env={"SKEWLIGHT_TOKEN": "editor"}
        )
        assert printed.splitlines()[0] == f"{grafana.url}/d/skewlight-models/title"
        list(push(grafana.url.replace("//", "//admin:p%40ss@") + "/", None, REVIEW))
    assert list(grafana.folders) == ["skewlight"]
    assert [(own["version"], own["folder"]) for own in grafana.boards.values()] == [
        (2, "skewlight")
    ] * 3
    assert REVIEW in json.dumps(grafana.boards)


def test_push_names_what_went_wrong():
    def refusal(url, token="editor"):
        with pytest.raises(SkewlightError) as caught:
            list(push(url, token, REVIEW))
        assert "secret" not in str(caught.value)
        return str(caught.value)

    with grafana_server() as grafana:
        assert "401 (Unauthorized). Give a service account's token" in refusal(grafana.url, None)
        assert "needs the role Editor" in refusal(grafana.url, "viewer")
        assert "root URL" in refusal(grafana.url + "/d/home")
        grafana.provisioned.add("skewlight-feature")
        assert "Cannot save provisioned dashboard" in refusal(grafana.url)
        grafana.broken = True
        assert "500 (database is locked)" in refusal(grafana.url)
    assert "Cannot reach" in refusal(f"http://admin:secret@127.0.0.1:{free_port()}", None)
    assert "http or https URL" in refusal("localhost:3000")
    with http_server(lambda *_: (200, b"{}")) as url:
        assert "does not answer as Grafana does" in refusal(url)


def test_quartiles_agree_with_counting_the_values():
    random = np.random.default_rng(0)
    training, live = random.normal(size=50_000), random.normal(0.7, 2, size=50_000)
    edges, _ = bins.numeric_bins(training, np.ones(len(training)))
    counts = [bins.count(bins.bin_numbers(own, edges)[:, None]) for own in (live, training)]
    quarters = np.searchsorted(np.quantile(training, [0.25, 0.5, 0.75]), live)
    assert quartile_shares(*counts)[0] == pytest.approx(
        np.bincount(quarters) / len(live), abs=0.005
    )
    lumpy = bins.count(np.array([[20]] * 9 + [[30]]))
    assert quartile_shares(lumpy, lumpy)[0] == pytest.approx([0.25] * 4)


def test_metrics_follow_the_conventions_hold_no_values_and_end_with_their_version(run):
    run.feed(payments(1_000, 1)).feed(payments(2_000, 2).assign(shop="SecretShop"))

    def gauges(text):
        families = (own for own in text_string_to_metric_families(text) if own.type == "gauge")
        ours = {"model": "payments", "version": "1"}.items()
        return {f.name for f in families for s in f.samples if ours <= s.labels.items()}

    with serving(run.database, roles=["web", "worker"]) as web:
        text = web.get("/metrics").text
        lint = subprocess.run(
            [program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
        )
        assert lint.returncode == 0, lint.stderr
        assert "SecretShop" not in text
        assert {"skewlight_alerts", "skewlight_skew_ratio", "skewlight_device_info"} <= gauges(text)
        with run.database.write() as connection:
            set_stage(connection, "payments", "1", "retired")
        wait_for(lambda: not gauges(web.get("/metrics").text), 10)
