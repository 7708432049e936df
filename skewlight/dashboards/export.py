"""The dashboards as JSON, and the files that provision Grafana and Prometheus."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from skewlight.dashboards import feature, models, pipeline
from skewlight.schema.urls import checked_url

FOLDER_TITLE, FOLDER_UID = "Skewlight", "skewlight"


def build_dashboards(review_url: str) -> dict[str, dict[str, Any]]:
    """By uid."""
    review, found = checked_url(review_url, "--review-url"), {}
    for module in models, feature, pipeline:
        board = json.loads(JSONEncoder().encode(module.build(review).build()))
        for control in *board["links"], *board["annotations"]["list"]:
            # The SDK would tuck each away in a menu.
            del control["placement"]
        for id, panel in enumerate(board["panels"], 1):
            panel["id"] = id
        found[board["uid"]] = board
    return found


def export(folder: Path, review_url: str, prometheus_url: str, mount: str | None) -> list[Path]:
    """`mount` is the folder's path as Grafana sees it."""
    provider = {
        "name": "skewlight",
        "folder": FOLDER_TITLE,
        "folderUid": FOLDER_UID,
        "type": "file",
    }
    source = {"name": "Skewlight Prometheus", "uid": "skewlight-prometheus", "type": "prometheus"}
    source |= {"access": "proxy", "url": checked_url(prometheus_url, "--prometheus-url")}
    seen_at = {"options": {"path": f"{(mount or str(folder.resolve())).rstrip('/')}/dashboards"}}
    files = {
        f"dashboards/{uid}.json": json.dumps(board, indent=2) + "\n"
        for uid, board in build_dashboards(review_url).items()
    }
    for kind, listed in (
        ("dashboards", {"providers": [provider | seen_at]}),
        ("datasources", {"datasources": [source]}),
    ):
        files[f"provisioning/{kind}/skewlight.yml"] = yaml.safe_dump({"apiVersion": 1, **listed})
    rules = resources.files(__package__) / "static/rules.yml"
    files["prometheus/rules.yml"] = rules.read_text("utf-8")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return [folder / name for name in files]
