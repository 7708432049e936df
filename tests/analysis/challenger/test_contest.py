"""Champion and challenger, against scikit-learn's metrics and a paired bootstrap."""

import csv
import io
import re
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import skewlight
from harness.incidents import START, StoredTraffic
from harness.running import cli_json
from harness.web import serving
from skewlight.analysis.challenger.paired_metrics import PairedMetrics
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import Output
from skewlight.store.catalog import enrol
from skewlight.store.database import Database
from tests.analysis.impact.breaks import assessed
from tests.support.models import payment_risk, payments

ROWS = payments(6_000, 1)
#: The outcome also depends on the length of the address, which only the challenger takes.
ADDRESSES = np.random.default_rng(2).integers(10, 40, len(ROWS))
TIMES = START + 10.0 * np.arange(len(ROWS))


def risk_with_address(rows):
    return payment_risk(rows.assign(amount=rows["amount"] + 3 * (rows["address"].fillna(25) - 25)))


CHAMPION = payment_risk(ROWS)
CHALLENGER = risk_with_address(ROWS.assign(address=ADDRESSES))
LABELS = (np.random.default_rng(3).random(len(ROWS)) < CHALLENGER).astype(int)
SWAPPED = np.flatnonzero((CHAMPION >= 0.55) != (CHALLENGER >= 0.4))


@pytest.fixture(scope="module")
def challenger(tmp_path_factory):
    """It was trained on rows up to the time of the 1,000th prediction."""
    times = pd.to_datetime(TIMES[:1_000], unit="s")
    return skewlight.register(
        f"{__name__}:risk_with_address",
        ROWS[:1_000].assign(address=ADDRESSES[:1_000], time=times),
        tmp_path_factory.mktemp("challenger") / "bundle",
        name="payments",
        version="2",
        threshold=0.4,
        time="time",
    )


@pytest.fixture
def sqlite(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        yield database


def serve_champion(database, bundle):
    return StoredTraffic(database, bundle).serve(ROWS, {"address": ADDRESSES}, outcomes=LABELS)


def assert_as_scikit_learn(comparison, rows):
    for column, scores, threshold in ("champion", CHAMPION, 0.55), ("challenger", CHALLENGER, 0.4):
        expected = {
            "auc": metrics.roc_auc_score(LABELS[rows], scores[rows]),
            "log_loss": metrics.log_loss(LABELS[rows], scores[rows]),
            "f1": metrics.f1_score(LABELS[rows], scores[rows] >= threshold),
        }
        figures = comparison.metrics[column][list(expected)].to_dict()
        assert figures == pytest.approx(expected, abs=0.001)


def test_a_bundle_scores_the_ledger_but_not_the_labels_it_was_trained_on(
    database, bundle, challenger
):
    serve_champion(database, bundle)
    comparison = skewlight.compare(challenger.folder, database, decisions=True)
    assert_as_scikit_learn(comparison, slice(1_000, None))
    assert comparison.metrics.better["auc"] == "challenger"
    assert "labels of 1,000 predictions up to then are left out" in comparison.notes[0]
    assert comparison.decisions.id.astype(int).tolist() == SWAPPED.tolist()
    assert comparison.decisions.label.tolist() == LABELS[SWAPPED].tolist()
    flagged = comparison.swaps.set_index("challenger").loc[1]
    is_newly_flagged = (CHAMPION < 0.55) & (CHALLENGER >= 0.4)
    assert flagged.events == is_newly_flagged.sum()
    assert flagged.challenger_right == LABELS[1_000:][is_newly_flagged[1_000:]].sum()
    assert_as_scikit_learn(skewlight.compare(challenger, database, since=START), slice(None))


def test_shadow_traffic_is_paired_by_id(sqlite, bundle, challenger, tmp_path):
    """The shadow sees only the first rows, and answers half of those hours later."""
    StoredTraffic(sqlite, bundle).serve(ROWS, outcomes=LABELS)
    delays = np.where(np.arange(4_000) % 2, 0.3, 20_000)
    rows = ROWS.assign(address=ADDRESSES)[:4_000]
    StoredTraffic(sqlite, challenger, "shadow").serve(rows, times=TIMES[:4_000] + delays)
    assert_as_scikit_learn(skewlight.compare("2", sqlite), slice(4_000))
    [result] = cli_json("compare", "2", "--out", "swaps.parquet", cwd=tmp_path)
    assert (result["basis"], result["events"]) == ("shadow", 4_000)
    listed = pd.read_parquet(tmp_path / "swaps.parquet")
    assert sorted(listed.id.astype(int)) == SWAPPED[SWAPPED < 4_000].tolist()
    with pytest.raises(SkewlightError, match="The challenger takes 'address'"):
        skewlight.compare("2", sqlite, basis="ledger")
    with pytest.raises(SkewlightError, match="neither a bundle's folder nor a version"):
        skewlight.compare("3", sqlite)


def test_the_page_shows_the_result_and_offers_the_swaps(sqlite, bundle, challenger, tmp_path):
    serve_champion(sqlite, bundle)
    with sqlite.write() as transaction:
        enrol(transaction, challenger, "shadow")
    with serving(sqlite, keys=tmp_path / "keys") as web:
        page = web.get("/quality/compare?challenger=2&champion=&since=&until=").text
        assert f"differs on {len(SWAPPED):,} of 6,000 predictions" in page
        download = re.search('formaction="([^"]*csv)"', page)[1].replace("&amp;", "&")
        rows = list(csv.DictReader(io.StringIO(web.post(download).text)))
    assert [int(row["id"]) for row in rows] == SWAPPED.tolist()


def test_the_intervals_are_as_wide_as_those_of_a_paired_bootstrap():
    paired = PairedMetrics(Output("binary", "logit", ("0", "1")))
    for rows in np.array_split(np.arange(len(ROWS)), 3):
        sides = [
            (scores[rows, None], 1 * (scores[rows] >= 0.4)) for scores in (CHAMPION, CHALLENGER)
        ]
        paired.add(*sides, LABELS[rows])
    lines = {line["metric"]: line for line in paired.lines()}
    draws = np.random.default_rng(0).integers(len(ROWS), size=(100, len(ROWS)))
    for name, measure in ("auc", metrics.roc_auc_score), ("brier", metrics.brier_score_loss):
        differences = [
            measure(LABELS[rows], CHALLENGER[rows]) - measure(LABELS[rows], CHAMPION[rows])
            for rows in draws
        ]
        width = lines[name]["high"] - lines[name]["low"]
        assert width == pytest.approx(2 * 1.645 * np.std(differences), rel=0.3)


def test_a_regression_with_larger_errors_is_called_worse():
    random = np.random.default_rng(0)
    labels = random.normal(size=500)
    errors = random.normal(size=(500, 1))
    paired = PairedMetrics(Output("regression", "identity"))
    paired.add(*((labels[:, None] + size * errors, labels) for size in (1, 1.01)), labels)
    lines = {line["metric"]: line for line in paired.lines()}
    assert lines["mae"]["difference"] == pytest.approx(0.01 * np.abs(errors).mean())
    assert lines["mae"]["better"] == "champion"


def test_a_new_version_carries_on_from_the_one_before(sqlite, bundle, tmp_path):
    """The customers had long been older than in training, which only the old version saw."""
    second = skewlight.register(
        "tests.support.models:payment_risk",
        ROWS[:1_000],
        tmp_path / "b",
        name="payments",
        version="2",
    )
    older = ROWS.assign(age=ROWS.age + 200)
    StoredTraffic(sqlite, bundle, "retired").serve(older[:3_000], outcomes=LABELS[:3_000])
    stored = StoredTraffic(sqlite, second)
    stored.serve(
        older[3_000:].assign(age=lambda rows: rows.age + 500),
        None,
        TIMES[3_000:],
        outcomes=LABELS[3_000:],
    )
    assert "age arrives about 500 too high" in assessed(stored, stored.alert("age", 0, 250)).summary
    with serving(sqlite, keys=tmp_path / "keys") as web:
        assert ">Version 2<" in web.get("/quality").text
