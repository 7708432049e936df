"""The review pages render for an empty database, and for each kind of model and alert."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.pipeline import pipeline
from harness.running import wait_for
from harness.web import serving
from skewlight.monitors.findings import Policy
from skewlight.store.database import Database
from tests.web.routes import AS_BROWSER


def test_an_empty_database_has_helpful_pages(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database, serving(database) as web:
        for path, words in [
            ("/", "skewlight register"),
            ("/queue", "No records yet"),
            ("/alerts", "No open alerts"),
            ("/what-if", "No model yet"),
            ("/log", "Nothing yet"),
            ("/api", "/api/queue/next"),
        ]:
            assert words in web.get(path, headers=AS_BROWSER).text
        assert "Record" in web.json("GET", "/api/openapi.json")["components"]["schemas"]


@pytest.mark.parametrize("kind", ["classes", "regression"])
def test_the_pages_of_other_kinds_of_model_and_alert(tmp_path, kind):
    # A template could mistake the first two names for attributes. The third is markup.
    names = ["items", "a.b", "<i>0"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, 3)), columns=names)
    if kind == "regression":
        model = f"{__name__}:cubed"
        options = {"group": ["<i>both=items,a.b"], "baseline": table[:3]}
    else:
        model = "tests.support.models:three_way"
        options = {"classes": ["x", "<i>y", "z"]}
    bundle = skewlight.register(model, table, tmp_path / "bundle", name="<i>m", **options)
    with pipeline(bundle, policy=Policy(silent_after=0.01)) as run:
        wait_for(lambda: run.settle().alerts())
        run.feed(table[:1_000]).feed(table.assign(items=table["items"] + 3))
        run.feed(table[:2_000], served=bundle.predict(table[:2_000])[::-1])
        run.feed_bytes(b"\n".join([b"<i>"] * 3_000))
        alert_kinds = {alert["kind"] for alert in run.alerts()}
        assert {"silent", "skew", "mismatch", "rejected"} <= alert_kinds
        paths = ["/", "/alerts", "/queue", "/queue/summary", "/records/1", "/what-if", "/report"]
        with serving(run.database) as web:
            paths += [f"/alerts/{alert['id']}" for alert in run.alerts()]
            answers = [web.get(path) for path in paths]
            answers.append(web.post("/what-if", json={"record": 1, "features": {"a.b": 2}}))
            answers += [web.post(path, json={}) for path in ("/report", "/records/1/anchor")]
    for answer in answers:
        assert answer.status_code == 200, answer.url
        assert "<i>" not in answer.text, answer.url


def cubed(rows):
    """A regression model. The test above registers it by its import path."""
    return rows[:, 0] ** 3 + rows[:, 1] * rows[:, 2]
