"""The figures by group equal Fairlearn's, and the gaps by feature name the proxy."""

import json
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from fairlearn import metrics as fairlearn
from sklearn import metrics
from sklearn.calibration import calibration_curve

import skewlight
from harness.ledger_rows import LedgerWriter
from harness.pipeline import pipeline
from harness.running import cli
from skewlight.cli.main import main
from skewlight.monitors.fairness.watch import check_limits
from skewlight.quality.fairness import figures
from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.metrics import Z
from skewlight.quality.refresh import QualityRefresher
from skewlight.stats.intervals import wilson
from skewlight.store.database import Database
from tests.quality.fairness import loans

RATES = {
    "decision_rate": fairlearn.selection_rate,
    "true_positive_rate": fairlearn.true_positive_rate,
    "false_positive_rate": fairlearn.false_positive_rate,
    "precision": metrics.precision_score,
}


def by_group(database, column, **question):
    lines = read_fairness(database, FairnessQuestion(**question))
    return {line["group"]: line for line in lines if line["column"] == column}


def test_rates_equal_fairlearns_and_small_groups_are_withheld(database, register):
    bundle = register("approve", "creed", "origin", "years")
    rows = loans.applicants(6_000, 1)
    scores = loans.approve(rows)
    decisions = (scores >= 0.5).astype(int)
    outcomes = (np.random.default_rng(2).random(len(rows)) < scores).astype(int)
    times = loans.START + 60.0 * np.arange(len(rows))
    writer = LedgerWriter(database, bundle)
    for part in np.split(np.arange(len(rows)), [20, 3_000]):
        context = {name: rows[name].iloc[part].tolist() for name in ("creed", "years")}
        features = rows[loans.FEATURES].iloc[part]
        writer.predict(features, times[part], outcomes=outcomes[part], **context)

    for column, sensitive in {
        "creed": rows["creed"],
        "creed & origin": rows["creed"] + " & " + rows["origin"],
    }.items():
        lines = by_group(database, column)
        large = rows["creed"] != "Tinyfolk"
        oracle = fairlearn.MetricFrame(
            metrics=RATES,
            y_true=outcomes[large],
            y_pred=decisions[large],
            sensitive_features=sensitive[large],
        )
        assert sorted(lines) == sorted(oracle.by_group.index)
        for group, line in lines.items():
            assert line["events"] == line["labelled"] == (sensitive == group).sum()
            assert line["withheld_groups"] == sensitive[~large].nunique()
            for name in RATES:
                assert line[name] == pytest.approx(oracle.by_group.loc[group, name])
                assert line["intervals"][name][0] < line[name] < line["intervals"][name][1]
        least_ratio = min(line["ratio"] for line in lines.values())
        assert least_ratio == pytest.approx(oracle.ratio()["decision_rate"])
        pairs = [pair for line in lines.values() for pair in line["pairs"]]
        widest = max(pair["false_positive_rate_difference"] for pair in pairs)
        assert widest == pytest.approx(oracle.difference()["false_positive_rate"])

    is_xeelee = rows["creed"] == "Xeelee"
    observed, predicted = calibration_curve(outcomes[is_xeelee], scores[is_xeelee], n_bins=10)
    curve = by_group(database, "creed")["Xeelee"]["calibration"]
    assert [point["observed"] for point in curve] == pytest.approx(observed)
    assert [point["predicted"] for point in curve] == pytest.approx(predicted)
    assert len(by_group(database, "years")) in range(2, 6)
    refused = by_group(database, "creed", since=times[3_000], decision="0")["Xeelee"]
    assert refused["decision_rate"] == pytest.approx(
        1 - decisions[3_000:][is_xeelee[3_000:]].mean()
    )


def test_a_default_label_counts_only_for_mature_predictions(register):
    rows = loans.applicants(2_000, 5)
    scores = loans.approve(rows)
    outcomes = (np.random.default_rng(0).random(len(rows)) < scores).astype(int)
    only_positives = [outcome or None for outcome in outcomes.tolist()]
    with pipeline(register("approve", "creed")) as run:
        run.feed_bytes(loans.event_lines(rows, scores, only_positives))
        assert by_group(run.database, "creed")["Xeelee"]["false_positive_rate"] is None
        QualityRefresher(run.database, run.catalog, LabelPolicy(5_000, "0")).finish()
        line = by_group(run.database, "creed")["Xeelee"]
    mature = (rows["creed"] == "Xeelee") & (rows.index < 1_500)
    assert line["labelled"] == mature.sum()
    expected = fairlearn.false_positive_rate(outcomes[mature], (scores[mature] >= 0.5).astype(int))
    assert line["false_positive_rate"] == pytest.approx(expected)


def test_the_intervals_of_ratios_and_differences_cover():
    random = np.random.default_rng(0)
    for sizes, rates in ((60, 400), (0.2, 0.5)), ((3_000, 500), (0.01, 0.04)):
        covered = []
        for hits in random.binomial(sizes, rates, (1_500, 2)):
            first, second = (wilson(k / n, n, Z) for k, n in zip(hits, sizes, strict=True))
            ratio, difference = figures.ratio(first, second), figures.difference(first, second)
            covered.append(
                [
                    ratio.low <= rates[0] / rates[1] <= ratio.high,
                    difference.low <= rates[0] - rates[1] <= difference.high,
                ]
            )
        assert np.mean(covered, axis=0) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("function", ["approve", "grade", "limit"])
def test_the_gap_by_feature_stands_for_all_traffic(register, function):
    """Rare predictions are all explained, so an unweighted mean would be far off."""
    rows = loans.applicants(5_000, 3)
    served = getattr(loans, function)(rows)
    labels = (served + 1).tolist() if function == "limit" else None
    with pipeline(register(function, "creed"), rate=0.2) as run:
        run.feed_bytes(loans.event_lines(rows, served, labels))
        decision = "1" if function == "grade" else None
        line = by_group(run.database, "creed", decision=decision)["Vorlon"]
        records = skewlight.connect(run.database.url.database).records()
    is_vorlon = rows["creed"] == "Vorlon"
    assert next(iter(line["gap_by_feature"])) == "district"
    if function == "grade":
        assert line["decision"] == 1
        assert line["decision_rate"] == pytest.approx((served.argmax(1) == 1)[is_vorlon].mean())
        assert line["gap_by_feature"]["district"] < 0
        return
    terms = loans.terms(rows) * (10 if function == "limit" else 1)
    true_gaps = terms[is_vorlon].mean() - terms[~is_vorlon].mean()
    sampled = records["id"].str[1:].astype(int).to_numpy()
    weights = 1 / records["inclusion_probability"].to_numpy()
    for name in "income", "district", "origin":
        low, high = line["gap_intervals"][name]
        assert abs(line["gap_by_feature"][name] - true_gaps[name]) < high - low
        inside, outside = (
            np.average(terms[name][sampled], weights=weights * side[sampled])
            for side in (is_vorlon, ~is_vorlon)
        )
        assert line["gap_by_feature"][name] == pytest.approx(inside - outside, abs=1e-3)
    if function == "limit":
        assert line["decision_rate"] is None
        assert (line["mae"], line["bias"]) == pytest.approx((1, -1))
        assert line["mean_prediction"] == pytest.approx(served[is_vorlon].mean())


def test_the_command_and_python_agree_and_mistakes_are_named(register, tmp_path):
    def invoke(*arguments):
        return CliRunner().invoke(main, [*arguments, "--db", f"sqlite:///{tmp_path}/skewlight.db"])

    rows = loans.applicants(1_500, 4, proxy=2)
    (tmp_path / "events").write_bytes(loans.event_lines(rows, loans.approve(rows)))
    folder = register("approve", "creed").folder
    cli("run", folder, "--source", "events", "--fairness-limit", "0.8", cwd=tmp_path)
    with (
        closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database,
        pytest.raises(skewlight.SkewlightError, match="no classifier has the column 'cred'"),
    ):
        check_limits(database, {"cred": 0.8})
    assert "between 0 and 1" in invoke("run", "--fairness-limit", "80").output
    lines = [json.loads(line) for line in invoke("fairness", "--json").stdout.splitlines()]
    assert [line["group"] for line in lines] == ["Vorlon", "Xeelee"]
    assert "Groups withheld, with under 30 events: 1." in invoke("fairness").stdout
    with skewlight.connect(tmp_path / "skewlight.db") as connection:
        assert connection.fairness()["gap_by_feature"][0] == lines[0]["gap_by_feature"]
        assert "fairness" in set(connection.alerts()["kind"])


def test_a_column_that_cannot_be_judged_is_refused(register):
    for name, message in [("Origin", "spelled 'origin'"), ("creed,years", "Repeat the option")]:
        with pytest.raises(skewlight.SkewlightError, match=message):
            register("approve", name)
    rows = loans.applicants(50, 0).drop(columns="creed")
    with pipeline(register("approve", "creed")) as run:
        run.feed_bytes(loans.event_lines(rows, loans.approve(rows)))
        with pytest.raises(skewlight.SkewlightError, match=r"No prediction .* has 'creed'"):
            read_fairness(run.database, FairnessQuestion())
