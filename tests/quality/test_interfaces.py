"""Quality through the command line, Python, the API, the pages and Prometheus."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import skewlight
from harness.ledger_rows import LedgerWriter
from harness.web import serving, tab
from skewlight.cli.main import main
from skewlight.quality.figures import LINE_KEYS
from tests.quality.payments import THRESHOLD, ask, refresh, traffic, truth

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def half_labelled(store, validated):
    """Four days of predictions, the first two with labels. Returns the scores and outcomes."""
    rows, times, scores, labels = traffic(4_000, days=4)
    apps = np.where(np.arange(4_000) % 2, "web", MARKUP)
    writer = LedgerWriter(store, validated).predict(rows, times, app=apps)
    writer.label(np.arange(2_000), labels[:2_000])
    refresh(store)
    return scores, labels


def command(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_run_on_tables_ends_with_its_quality(validated, tmp_path):
    rows, times, scores, labels = traffic(3_000, days=3)
    table = rows.assign(id=np.arange(3_000), time=times, prediction=scores)
    table.to_parquet(tmp_path / "predictions.parquet")
    url = f"sqlite:///{tmp_path}/run.db"
    command("run", validated.folder, "--source", tmp_path / "predictions.parquet", "--db", url)

    lines = command("labels", "request", "--count", 100, "--db", url, "--json").splitlines()
    ids = [int(json.loads(line)["id"]) for line in lines]
    table.assign(label=labels).loc[ids, ["id", "label"]].to_csv(tmp_path / "a.csv", index=False)
    command("run", "--source", tmp_path / "a.csv", "--db", url)

    lines = map(json.loads, command("quality", "--db", url, "--json").splitlines())
    [f1] = [line for line in lines if line["metric"] == "f1"]
    assert tuple(f1) == LINE_KEYS
    assert [f1["events"], f1["labelled"], f1["basis"]] == [3_000, 100, "mixed"]
    assert f1["value"] == pytest.approx(truth(scores, labels)["f1"], abs=0.12)
    [status] = map(json.loads, command("status", "--db", url, "--json").splitlines())
    assert {line["basis"] for line in status["quality"]} == {"mixed"}

    table.assign(label=labels)[["id", "label"]].to_csv(tmp_path / "b.csv", index=False)
    command("run", "--source", tmp_path / "b.csv", "--db", url)
    lines = map(json.loads, command("quality", "--db", url, "--json").splitlines())
    [f1] = [line for line in lines if line["metric"] == "f1"]
    assert f1["value"] == pytest.approx(truth(scores, labels)["f1"])


def test_python_gives_frames_with_real_types(store, half_labelled):
    scores, labels = half_labelled

    with skewlight.connect(str(store.url)) as connection:
        frame = connection.quality(every="1d").query("metric == 'auc'")
        requested = connection.request_labels(20)

    assert frame.basis.tolist() == ["labels", "labels", "estimate", "estimate"]
    assert frame.value.iloc[0] == pytest.approx(truth(scores[:1_000], labels[:1_000])["auc"])
    assert len(requested) == 20
    assert requested.time.min() >= frame["from"].iloc[2]


def test_the_api_and_prometheus_mark_estimates(store, half_labelled):
    scores, labels = (array[:2_000] for array in half_labelled)

    with serving(store) as web:
        lines = web.get("/api/quality", params={"by": "app", "every": "2d"}).json()
        details = web.get("/api/quality/details", params={"threshold": 0.1234}).json()
        scraped = web.get("/metrics").text
        page = web.get("/quality", params={"by": "app"}).text
        refusals = [web.get(f"/quality?{query}") for query in ("every=x", "by=x", "target=x")]

    assert [line for line in lines if line["metric"] == "f1"] == ask(store, by="app", every="2d")
    [tried] = [row for row in details["thresholds"] if row["threshold"] == 0.1234]
    assert tried["f1"] == pytest.approx(truth(scores, labels, 0.1234)["f1"], abs=0.001)
    assert details["confusion"][1][1] == np.sum((scores >= THRESHOLD) & (labels == 1))
    for basis in ("labels", "estimate"):
        assert f'skewlight_quality{{basis="{basis}",metric="auc",model="payments"' in scraped
    assert "AUC, estimated" in page
    assert MARKUP not in page
    assert "&lt;img" in page
    assert all(400 <= refusal.status_code < 500 for refusal in refusals)


def test_a_reviewer_explores_thresholds_and_works_through_the_queue(store, half_labelled, browser):
    scores, labels = half_labelled

    with serving(store) as web, tab(browser) as page:
        page.goto(f"{web.url}/quality")
        page.locator("#threshold-slider").fill("12")
        cells = page.locator("#thresholds tbody tr:visible:not([data-registered]) td")
        threshold, flagged = cells.all_inner_texts()[:2]
        assert int(flagged.replace(",", "")) == np.sum(scores[:2_000] >= float(threshold))

        page.get_by_text("Label the predictions that say most").click()
        page.get_by_label("Predictions").fill("10")
        page.get_by_role("button", name="Draw a new request").click()
        for answered in range(10):
            page.get_by_text(f"{answered} of 10 labelled").wait_for()
            page.wait_for_load_state()
            page.keyboard.press(str(labels[int(page.locator("#prediction h2").inner_text())]))
        page.get_by_text("Nothing waits for a label").wait_for()

    assert [(line["basis"], line["labelled"]) for line in ask(store)] == [
        ("labels", 2_000),
        ("mixed", 10),
    ]
