"""Installing the dashboards in a local server that imitates Grafana's API."""

import json

import pytest

from harness.running import cli, free_port
from harness.servers import http_server
from skewlight import SkewlightError
from skewlight.dashboards.push import push
from tests.support.grafana import grafana_server

REVIEW_URL = "https://review.example"


def test_push_can_be_repeated(tmp_path):
    with grafana_server() as grafana:
        printed = cli(
            "dashboards", "push", grafana.url, cwd=tmp_path, env={"SKEWLIGHT_TOKEN": "editor"}
        )
        assert printed.splitlines()[0] == f"{grafana.url}/d/skewlight-models/title"
        list(push(grafana.url.replace("//", "//admin:p%40ss@") + "/", None, REVIEW_URL))
    assert list(grafana.folders) == ["skewlight"]
    assert [dashboard["version"] for dashboard in grafana.boards.values()] == [2] * 4
    assert [dashboard["folder"] for dashboard in grafana.boards.values()] == ["skewlight"] * 4
    assert REVIEW_URL in json.dumps(grafana.boards)


def test_push_names_what_went_wrong():
    def error_of(url, token="editor"):
        with pytest.raises(SkewlightError) as caught:
            list(push(url, token, REVIEW_URL))
        assert "secret" not in str(caught.value)
        return str(caught.value)

    with grafana_server() as grafana:
        assert "401 (Unauthorized). Give a service account's token" in error_of(grafana.url, None)
        assert "needs the role Editor" in error_of(grafana.url, "viewer")
        assert "root URL" in error_of(grafana.url + "/d/home")
        grafana.provisioned.add("skewlight-feature")
        assert "Cannot save provisioned dashboard" in error_of(grafana.url)
        grafana.broken = True
        assert "500 (database is locked)" in error_of(grafana.url)
    assert "Cannot reach" in error_of(f"http://admin:secret@127.0.0.1:{free_port()}", None)
    assert "http or https URL" in error_of("localhost:3000")
    with http_server(lambda *_: (200, b"{}")) as url:
        assert "does not answer as Grafana does" in error_of(url)
