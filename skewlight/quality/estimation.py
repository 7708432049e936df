"""Estimates of the metrics of rows whose labels are not in.

The rows' outcomes are simulated many times. Each simulation first draws how far the calibration is
off (see `drift`), and then draws the labels. So an interval is for the figure that all the labels
will give. Without any evidence, a change in the outcome itself cannot be seen.
"""

import numpy as np
from scipy import special

from skewlight.quality import constants, drift, formulas
from skewlight.quality.calibration import LOSS_FAMILIES, SMALLEST_LOSS, Calibration
from skewlight.quality.evidence import EarlierLabels, Evidence
from skewlight.quality.expectation import Expectation, Points
from skewlight.quality.metrics import CONFIDENCE, DECISION_METRICS, RANKING_METRICS
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats.intervals import Interval


def estimate(
    output: Output,
    calibration: Calibration,
    expectation: Expectation,
    evidence: Evidence | None = None,
    is_trusted: bool = True,
) -> dict[str, Interval]:
    """The metrics that most simulations define. The arguments are those of `simulate`."""
    draws_by_metric = simulate(output, calibration, expectation, evidence, is_trusted)
    levels = [0.5, (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    intervals = {}
    for name, draws in draws_by_metric.items():
        defined = draws[~np.isnan(draws)]
        if 2 * len(defined) > len(draws):
            intervals[name] = Interval(*np.quantile(defined, levels).tolist())
    return intervals


def simulate(
    output: Output,
    calibration: Calibration,
    expectation: Expectation,
    evidence: Evidence | None = None,
    is_trusted: bool = True,
) -> dict[str, Array]:
    """Each metric in each of `constants.DRAWS` simulations. The same input gives the same draws.

    Set `is_trusted` to False if the calibration is known not to hold, as for broken rows.
    """
    random = np.random.default_rng(0)
    beliefs = np.array(constants.BELIEF_CHANCES if evidence else (1.0, 0, 0))
    if not (is_trusted and calibration.labelled):
        beliefs = np.array([0, 0, 1.0])
    if not output.classes:
        return _simulate_losses(output, calibration, expectation, evidence, beliefs, random)
    is_earlier = isinstance(evidence, EarlierLabels)
    by_class = []
    for position, outcome in enumerate(calibration.outcomes):
        expected = expectation.outcomes[position]
        observations = None
        if evidence:
            observations = evidence.observations(output, calibration, position, expectation)
        drifts = drift.draw_drifts(outcome, expected, observations, is_earlier, beliefs, random)
        points = Points.of(expected)
        terms = drift.all_drift_terms(outcome, points.scores, points.is_decided)
        chances = special.expit(special.logit(points.chances) + drifts @ terms.T)
        trials = np.maximum(points.rows.round(), 1)
        positives = random.binomial(trials.astype(int), chances) * (points.rows / trials)
        by_class.append(_class_metrics(points, positives))
    return _combine_classes(output, by_class, expectation.rows, calibration.has_scores)


def _class_metrics(points: Points, positives: Array) -> dict[str, Array]:
    """One class's metrics, and the sums from which the metrics of all classes follow."""
    negatives = points.rows - positives
    probabilities = special.expit(points.scores)
    hits = positives @ points.is_decided
    decided = points.rows @ points.is_decided
    actual = positives.sum(axis=1)
    return {
        **formulas.ranking_metrics(positives, negatives),
        **formulas.decision_metrics(hits, decided, actual),
        "hits": hits,
        "is_present": decided + actual > 0,
        "correct_rejections": negatives @ ~points.is_decided,
        "positive_loss": positives @ np.logaddexp(0, -points.scores),
        "negative_loss": negatives @ np.logaddexp(0, points.scores),
        "squared_error": positives @ (1 - probabilities) ** 2 + negatives @ probabilities**2,
    }


def _combine_classes(
    output: Output, by_class: list[dict[str, Array]], rows: float, has_scores: bool
) -> dict[str, Array]:
    stacked = {name: np.array([metrics[name] for metrics in by_class]) for name in by_class[0]}
    names = (*(RANKING_METRICS if has_scores else ()), *DECISION_METRICS)
    correct = stacked["hits"].sum(axis=0)
    log_loss = stacked["positive_loss"].sum(axis=0)
    if output.task == "binary":
        metrics = {name: stacked[name][0] for name in names}
        correct += stacked["correct_rejections"][0]
        log_loss += stacked["negative_loss"][0]
    else:
        metrics = {
            name: formulas.macro_average(name, stacked[name], stacked["is_present"])
            for name in names
        }
        for position, label in enumerate(output.classes):
            metrics |= {f"{name}:{label}": stacked[name][position] for name in names}
    metrics["accuracy"] = correct / rows
    if has_scores:
        metrics["log_loss"] = log_loss / rows
        metrics["brier"] = stacked["squared_error"].sum(axis=0) / rows
    return metrics


def _simulate_losses(
    output: Output,
    calibration: Calibration,
    expectation: Expectation,
    evidence: Evidence | None,
    beliefs: Array,
    random: np.random.Generator,
) -> dict[str, Array]:
    """A regression's mean losses. Those that cannot be negative drift by a factor."""
    draws = {}
    rows = expectation.rows
    for position, name in enumerate(LOSS_FAMILIES):
        outcome = calibration.outcomes[position]
        expected = expectation.outcomes[position]
        is_factor = outcome.family == "gamma"
        mean = expected.total / rows
        unit = mean if is_factor else outcome.unit
        measurement = None
        if evidence:
            measured, variance, foreseen = evidence.mean_loss(output, position, expectation)
            measured = max(measured, SMALLEST_LOSS) if is_factor else measured
            if beliefs[0] == 0:
                # Nothing is known but the answers, not even the losses' order of size.
                mean = foreseen = measured
                unit = measured if is_factor else max(float(np.sqrt(variance)), SMALLEST_LOSS)
            measurement = ((measured - foreseen) / unit, variance / unit**2)
            if is_factor:
                measurement = (float(np.log(measured / foreseen)), variance / measured**2)
        sensitivity = expected.sensitivity[0] / (
            expected.total if is_factor else rows * outcome.unit
        )
        noise = expected.squares / expected.total**2 if is_factor else 1 / rows
        drifts = drift.draw_loss_drifts(
            float(sensitivity @ outcome.posterior.covariance @ sensitivity),
            outcome.posterior.dispersion * noise + drift.swing_variances(outcome)[0],
            measurement if measurement and np.isfinite(measurement[1]) else None,
            isinstance(evidence, EarlierLabels),
            beliefs,
            random,
        )
        draws[name] = mean * np.exp(drifts) if is_factor else mean + unit * drifts
    draws["rmse"] = np.sqrt(draws.pop("mse"))
    return draws
