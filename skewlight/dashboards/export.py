"""Turns the dashboards into JSON, and writes the files that provision Grafana and Prometheus."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from skewlight.dashboards import feature, models, pipeline, quality
from skewlight.schema.defaults import LISTEN_ADDRESS
from skewlight.schema.urls import checked_url

#: The Grafana folder that holds the dashboards.
FOLDER_TITLE = "Skewlight"
FOLDER_UID = "skewlight"


def build_dashboards(review_url: str) -> dict[str, dict[str, Any]]:
    """Return each dashboard's JSON model by its uid. Their links lead to `review_url`."""
    review_url = checked_url(review_url, "--review-url")
    dashboards = {}
    for module in models, feature, quality, pipeline:
        builder = module.build(review_url)
        dashboard = json.loads(JSONEncoder().encode(builder.build()))
        for control in [*dashboard["links"], *dashboard["annotations"]["list"]]:
            # The SDK's default placement would hide the control in a menu.
            del control["placement"]
        for panel_id, panel in enumerate(dashboard["panels"], start=1):
            panel["id"] = panel_id
        dashboards[dashboard["uid"]] = dashboard
    return dashboards


def export(folder: Path, review_url: str, prometheus_url: str, mount: str | None) -> list[Path]:
    """Write the files for Grafana, Prometheus and Alertmanager, and return their paths.

    `mount` is the path at which Grafana sees `folder`, if Grafana runs in a container.
    """
    data_source = _data_source_yaml(prometheus_url)
    text_by_path = {
        folder / f"dashboards/{uid}.json": json.dumps(dashboard, indent=2) + "\n"
        for uid, dashboard in build_dashboards(review_url).items()
    }
    provider = _dashboard_provider_yaml(mount or str(folder.resolve()))
    static = resources.files(__package__) / "static"
    rules = (static / "rules.yml").read_text("utf-8")
    rules = rules.replace(f"http://{LISTEN_ADDRESS}", checked_url(review_url, "--review-url"))
    templates = (static / "skewlight.tmpl").read_text("utf-8")
    text_by_path[folder / "provisioning/dashboards/skewlight.yml"] = provider
    text_by_path[folder / "provisioning/datasources/skewlight.yml"] = data_source
    text_by_path[folder / "prometheus/rules.yml"] = rules
    text_by_path[folder / "alertmanager/skewlight.tmpl"] = templates
    for path, text in text_by_path.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return list(text_by_path)


def _dashboard_provider_yaml(exported_folder: str) -> str:
    provider = {
        "name": "skewlight",
        "folder": FOLDER_TITLE,
        "folderUid": FOLDER_UID,
        "type": "file",
        "options": {"path": f"{exported_folder.rstrip('/')}/dashboards"},
    }
    return yaml.safe_dump({"apiVersion": 1, "providers": [provider]})


def _data_source_yaml(prometheus_url: str) -> str:
    data_source = {
        "name": "Skewlight Prometheus",
        "uid": "skewlight-prometheus",
        "type": "prometheus",
        "access": "proxy",
        "url": checked_url(prometheus_url, "--prometheus-url"),
    }
    return yaml.safe_dump({"apiVersion": 1, "datasources": [data_source]})
