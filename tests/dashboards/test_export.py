"""The exported dashboards and rules, checked with promtool and against Grafana's own schema."""

import json
import re
import shutil
import subprocess

import numpy as np
import yaml

from harness.running import ROOT, cli
from harness.servers import program
from skewlight.dashboards.export import build_dashboards
from skewlight.metrics.definitions import PROCESS_METRICS, StoredGauge

REVIEW_URL = "https://review.example"
GRAFANA_FIXTURES = ROOT / "tests" / "grafana"
RULES_FILE = ROOT / "skewlight" / "dashboards" / "static" / "rules.yml"


def test_rules_and_panels_name_only_metrics_that_exist():
    definitions = [*PROCESS_METRICS, *(member.value for member in StoredGauge)]
    defined_names = {definition.name for definition in definitions}
    dashboards_json = json.dumps(build_dashboards(REVIEW_URL))
    used_names = re.findall(r"skewlight_\w+", RULES_FILE.read_text() + dashboards_json)
    assert {name.removesuffix("_bucket") for name in used_names} <= defined_names


def test_promtool_passes_the_rules_and_their_tests():
    rule_tests = GRAFANA_FIXTURES / "rules_test.yml"
    for arguments in ["check", "rules", RULES_FILE], ["test", "rules", rule_tests]:
        promtool = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert promtool.returncode == 0, promtool.stdout + promtool.stderr


def test_export_writes_dashboards_that_grafana_can_provision(tmp_path):
    cli("dashboards", "export", "out", "--review-url", f"{REVIEW_URL}/", cwd=tmp_path)
    provisioned = yaml.safe_load(
        (tmp_path / "out/provisioning/dashboards/skewlight.yml").read_text()
    )
    folder = tmp_path / provisioned["providers"][0]["options"]["path"]
    dashboards = [json.loads(path.read_text()) for path in sorted(folder.iterdir())]
    assert [dashboard["title"].split()[1] for dashboard in dashboards] == [
        "Feature",
        "Models",
        "Pipeline",
        "Quality",
    ]
    for dashboard in dashboards:
        variable_names = {variable["name"] for variable in dashboard["templating"]["list"]}
        assert {"model", "version"} <= variable_names
        assert any(link.get("url", "").startswith(f"{REVIEW_URL}/?") for link in dashboard["links"])
        panels_per_cell = np.zeros((200, 24), int)
        for panel in dashboard["panels"]:
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            box = panel["gridPos"]
            panels_per_cell[box["y"] : box["y"] + box["h"], box["x"] : box["x"] + box["w"]] += 1
        # The panels fill the grid without gaps and without overlaps.
        used_rows = panels_per_cell.any(axis=1).sum()
        assert (panels_per_cell[:used_rows] == 1).all()
    linked_rules = RULES_FILE.read_text().replace("http://127.0.0.1:8642", REVIEW_URL)
    assert (tmp_path / "out/prometheus/rules.yml").read_text() == linked_rules


def test_the_dashboards_pass_grafanas_schema(tmp_path):
    compiler = program(str(GRAFANA_FIXTURES / "node_modules/.bin/tsc"))
    (tmp_path / "node_modules").symlink_to(GRAFANA_FIXTURES / "node_modules")
    shutil.copy(GRAFANA_FIXTURES / "types.ts", tmp_path)

    def type_errors(dashboards):
        """Type-check the JSON against Grafana's TypeScript types, and return the errors."""
        lines = ['import type { Board, Graph, Options } from "./types";']
        for dashboard in dashboards:
            lines.append(f"({json.dumps(dashboard)}) satisfies Board;")
            for panel in dashboard["panels"]:
                options = panel["options"]
                custom = panel["fieldConfig"]["defaults"].get("custom")
                lines.append(f"({json.dumps(options)}) satisfies Options['{panel['type']}'];")
                lines.append(f"({json.dumps(custom or {})}) satisfies Graph;")
        (tmp_path / "dashboards.ts").write_text("\n".join(lines))
        flags = "--strict --noEmit --skipLibCheck --module esnext --moduleResolution bundler"
        command = [compiler, *flags.split(), "--target", "es2022", "dashboards.ts"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    dashboards = list(build_dashboards(REVIEW_URL).values())
    assert type_errors(dashboards) == ""
    # The check must be able to fail, so put one mistake into each dashboard.
    dashboards[0]["panels"][0]["gridPos"]["w"] = "wide"
    dashboards[1]["panels"][0]["options"]["legend"]["placement"] = "nowhere"
    dashboards[2]["templating"]["list"][0]["type"] = "unknown"
    assert type_errors(dashboards).count("error TS") == 3
