"""The metrics of merged summaries, against scikit-learn and scipy on all the rows."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import calibration
from sklearn import metrics as oracle

from skewlight.quality import curves, psi
from skewlight.quality.metrics import measure, metric_names
from skewlight.quality.score_digest import RESOLUTION
from skewlight.quality.summary import merge_summaries, summarise
from skewlight.schema.outputs import Output

BINARY = Output("binary", "logit", ("no", "yes"))
THREE = Output("multiclass", "logit", ("a", "b", "c"))
REGRESSION = Output("regression", "identity")

#: Ways to turn true logits into served scores.
SCORES = {
    "plain": special.expit,
    "ties": lambda logits: special.expit(logits).round(1),
    "many ties": lambda logits: special.expit(logits).round(3),
    "tiny": lambda logits: special.expit(logits) * 1e-30,
    "crowded": lambda logits: 0.5 + 1e-9 * logits,
    "saturated": lambda logits: special.expit(30 * logits).astype(np.float32).astype(float),
    "reversed": lambda logits: special.expit(-logits),
}


def in_pieces(output, predictions, labels, pieces=12):
    """The summary of the rows, merged one piece at a time."""
    summary = None
    for rows in np.array_split(np.arange(len(labels)), pieces):
        piece = summarise(
            output, predictions[rows], output.decisions(predictions[rows]), labels[rows]
        )
        summary = piece if summary is None else merge_summaries([summary, piece])
    return summary


def values(output, summary):
    return {name: interval.value for name, interval in measure(output, summary).items()}


@pytest.mark.parametrize("offset", [0, -9], ids=["common", "rare"])
@pytest.mark.parametrize("kind", SCORES)
def test_binary_metrics_equal_scikit_learn(kind, offset):
    random = np.random.default_rng(0)
    logits = offset + 2 * random.normal(size=150_000) + np.linspace(-1, 1, 150_000)
    labels = (random.random(len(logits)) < special.expit(logits)).astype(int)
    scores = SCORES[kind](logits)
    decisions = scores >= 0.5
    summary = in_pieces(BINARY, scores[:, None], labels)

    measured = values(BINARY, summary)

    auc = oracle.roc_auc_score(labels, scores)
    expected = {
        "auc": auc,
        "gini": 2 * auc - 1,
        "ks": stats.ks_2samp(scores[labels == 1], scores[labels == 0], method="asymp").statistic,
        "average_precision": oracle.average_precision_score(labels, scores),
        "recall": oracle.recall_score(labels, decisions),
        "f1": oracle.f1_score(labels, decisions),
        "accuracy": np.mean(labels == decisions),
        "log_loss": oracle.log_loss(labels, scores),
        "brier": oracle.brier_score_loss(labels, scores),
    }
    if decisions.any():
        expected["precision"] = oracle.precision_score(labels, decisions)
    assert measured == pytest.approx(expected, abs=0.001)
    assert len(summary.digests[0].scores) < 4 * RESOLUTION


def test_multiclass_metrics_equal_scikit_learn():
    random = np.random.default_rng(1)
    probabilities = special.softmax(random.normal(size=(30_000, 3)) + np.array([2, 1, -7]), axis=1)
    labels = (probabilities.cumsum(axis=1) < random.random((30_000, 1))).sum(axis=1)
    decisions = probabilities.argmax(axis=1)
    summary = in_pieces(THREE, probabilities, labels)

    measured = values(THREE, summary)

    precision, recall, f1, _ = oracle.precision_recall_fscore_support(
        labels, decisions, zero_division=0
    )
    expected = {
        "auc": oracle.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "auc:c": oracle.roc_auc_score(labels == 2, probabilities[:, 2]),
        "average_precision": oracle.average_precision_score(labels, probabilities),
        "precision": precision.mean(),
        "recall": recall.mean(),
        "f1": f1.mean(),
        "f1:b": f1[1],
        "log_loss": oracle.log_loss(labels, probabilities),
        "brier": oracle.brier_score_loss(labels, probabilities),
    }
    assert {name: measured[name] for name in expected} == pytest.approx(expected, abs=0.001)
    assert set(measured) <= set(metric_names(THREE))
    assert (summary.confusion == oracle.confusion_matrix(labels, decisions)).all()


def test_regression_metrics_equal_scikit_learn():
    random = np.random.default_rng(2)
    labels = random.lognormal(10, 1, 5_000)
    predictions = labels * random.normal(1.1, 0.2, 5_000)

    assert values(REGRESSION, in_pieces(REGRESSION, predictions[:, None], labels)) == pytest.approx(
        {
            "mae": oracle.mean_absolute_error(labels, predictions),
            "rmse": oracle.root_mean_squared_error(labels, predictions),
            "bias": np.mean(predictions - labels),
        }
    )


def test_a_server_that_gives_only_classes_has_only_the_metrics_of_decisions():
    summary = summarise(
        BINARY, np.full((4, 1), np.nan), np.array([1, 1, 0, 0]), np.array([1, 0, 1, 1])
    )

    assert values(BINARY, summary) == pytest.approx(
        {"precision": 1 / 2, "recall": 1 / 3, "f1": 0.4, "accuracy": 1 / 4}
    )


def test_weights_count_as_repeated_rows():
    random = np.random.default_rng(3)
    scores = random.random((500, 1))
    labels = (random.random(500) < scores[:, 0]).astype(int)
    weights = random.integers(0, 4, 500)
    weighted = summarise(BINARY, scores, BINARY.decisions(scores), labels, weights)
    repeated = in_pieces(BINARY, scores.repeat(weights, axis=0), labels.repeat(weights))

    assert values(BINARY, weighted) == pytest.approx(values(BINARY, repeated))


def test_intervals_cover_the_population_value_nine_times_in_ten():
    random = np.random.default_rng(4)

    def draw(count):
        scores = special.expit(random.normal(-2, 1.5, (count, 1)))
        labels = (random.random(count) < scores[:, 0]).astype(int)
        return measure(BINARY, summarise(BINARY, scores, BINARY.decisions(scores), labels))

    population = draw(1_000_000)
    samples = [draw(600) for _ in range(400)]

    for name, truth in population.items():
        coverage = np.mean([one[name].low <= truth.value <= one[name].high for one in samples])
        assert 0.84 < coverage < 0.96, name


def test_the_curves_equal_scikit_learn():
    random = np.random.default_rng(5)
    scores = random.beta(1, 3, 100_000).round(4)
    labels = (random.random(100_000) < scores**0.8).astype(int)
    (digest,) = in_pieces(BINARY, scores[:, None], labels).digests

    observed, predicted = calibration.calibration_curve(labels, scores, n_bins=10)
    curve = curves.calibration_curve(digest)
    assert [one.observed.value for one in curve] == pytest.approx(observed, abs=0.001)
    assert [one.predicted for one in curve] == pytest.approx(predicted, abs=0.001)
    thresholds = np.array([0.07, 0.3, 0.4321, 0.8])
    assert curves.at_thresholds(digest, thresholds)["f1"] == pytest.approx(
        [oracle.f1_score(labels, scores >= threshold) for threshold in thresholds], abs=0.001
    )


def test_psi_follows_its_definition():
    random = np.random.default_rng(6)
    reference = random.normal(size=10_000)
    scores = random.normal(0.5, size=4_000)
    edges = psi.decile_edges(reference)

    index = psi.psi(psi.count_in_bins(reference, edges), psi.count_in_bins(scores, edges))

    deciles = [-np.inf, *np.quantile(reference, np.arange(1, 10) / 10), np.inf]
    shares = np.histogram(scores, deciles)[0] / len(scores)
    assert index.value == pytest.approx(np.sum((shares - 0.1) * np.log(shares / 0.1)), abs=0.001)
    assert 0.15 < index.low < index.value < index.high < 0.35
