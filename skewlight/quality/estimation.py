"""Estimates of the metrics before the labels are in, and their correction by a few labels.

The rows' outcomes are simulated many times. Each simulation first draws how far the calibration is
off, and then draws the labels. So an interval is for the figure that all the labels will give.

Without labels, the calibration is taken to hold, as far as its own rows could measure it. A change
in the outcome itself cannot be seen then. Requested labels can see it. Their residuals decide among
three beliefs (the calibration holds, is a little off, or is void), and say by how much. So the
estimate stays where the labels agree with it, and follows them where they do not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from skewlight.quality import constants, formulas
from skewlight.quality.calibration import LOSS_FAMILIES, Calibration, OutcomeModel, outcomes_of
from skewlight.quality.expectation import Expectation, ExpectedOutcome, Points, drift_terms
from skewlight.quality.metrics import CONFIDENCE, DECISION_METRICS, RANKING_METRICS
from skewlight.quality.summary import judged_classes
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats import glm
from skewlight.stats.bins import effective_size
from skewlight.stats.intervals import Interval


@dataclass(frozen=True)
class Answers:
    """Rows that were drawn with known probabilities, and have been labelled."""

    predictions: Array
    decisions: Array
    labels: Array
    probabilities: Array

    def __getitem__(self, index: Array) -> "Answers":
        return Answers(*(array[index] for array in vars(self).values()))


def estimate(
    output: Output,
    calibration: Calibration,
    expectation: Expectation,
    answers: Answers | None = None,
    is_trusted: bool = True,
) -> dict[str, Interval]:
    """The metrics that most simulations define. The arguments are those of `simulate`."""
    draws_by_metric = simulate(output, calibration, expectation, answers, is_trusted)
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
    answers: Answers | None = None,
    is_trusted: bool = True,
) -> dict[str, Array]:
    """Each metric in each of `constants.DRAWS` simulations. The same input gives the same draws.

    Set `is_trusted` to False if the calibration is known not to hold, as for broken rows.
    """
    random = np.random.default_rng(0)
    beliefs = np.array(constants.BELIEF_CHANCES if answers else (1.0, 0, 0))
    if not (is_trusted and calibration.labelled):
        beliefs = np.array([0, 0, 1.0])
    if not output.classes:
        return _simulate_losses(output, calibration, expectation, answers, beliefs, random)
    by_class = []
    for position, outcome in enumerate(calibration.outcomes):
        expected = expectation.outcomes[position]
        points = Points.of(expected)
        observations = answers and _observations(output, calibration, position, points, answers)
        drifts = _draw_drifts(outcome, expected, points, observations, beliefs, random)
        terms = _all_drift_terms(outcome, points.scores, points.is_decided)
        chances = special.expit(special.logit(points.chances) + drifts @ terms.T)
        trials = np.maximum(points.rows.round(), 1)
        positives = random.binomial(trials.astype(int), chances) * (points.rows / trials)
        by_class.append(_class_metrics(points, positives))
    return _combine_classes(output, by_class, expectation.rows, calibration.has_scores)


def _all_drift_terms(outcome: OutcomeModel, scores: Array, is_decided: Array) -> Array:
    return np.hstack([drift_terms(outcome, scores, is_decided), outcome.bends(scores)])


def _observations(
    output: Output, calibration: Calibration, position: int, points: Points, answers: Answers
) -> glm.Observations:
    """The answers about one class, against what was expected of rows with their scores."""
    outcome = calibration.outcomes[position]
    scores = calibration.scores(output, answers.predictions, answers.decisions)[position]
    is_decided = answers.decisions == judged_classes(output)[position]
    # The drift is fitted along the score, so a row need only stand for rows of a like score.
    strata = 2 * np.searchsorted(outcome.knots, outcome.standardised(scores)) + is_decided
    stands_for = 1 / answers.probabilities
    sums = np.bincount(strata, stands_for)[strata]
    return glm.Observations(
        family="binomial",
        design=_all_drift_terms(outcome, scores, is_decided),
        targets=outcomes_of(output, answers.predictions, answers.labels)[position],
        offsets=points.interpolate(special.logit(points.chances), scores, is_decided),
        weights=stands_for * sums / np.bincount(strata, stands_for**2)[strata],
    )


def _draw_drifts(
    outcome: OutcomeModel,
    expected: ExpectedOutcome,
    points: Points,
    observations: glm.Observations | None,
    beliefs: Array,
    random: np.random.Generator,
) -> Array:
    """The coefficients of `_all_drift_terms` in each simulation, shape (draws, terms)."""
    terms = drift_terms(outcome, points.scores, points.is_decided)
    information = terms.T @ (terms * (points.rows * points.chances * (1 - points.chances))[:, None])
    projection = np.linalg.pinv(information, 1e-8, hermitian=True) @ expected.sensitivity
    steady = projection @ outcome.posterior.covariance @ projection.T
    steady += np.diag(np.square(constants.STEADY_WANDER) + np.array([outcome.swing**2, 0, 0]))
    bends = len(outcome.knots) - 1
    posteriors = []
    for spreads in np.compress(beliefs > 0, constants.BELIEF_SPREADS, axis=0):
        covariance = np.diag(np.repeat(spreads, [1, 1, 1, bends]) ** 2)
        covariance[:3, :3] += steady
        posterior = glm.Posterior(np.zeros(len(covariance)), covariance)
        if observations:
            posterior = glm.fit(observations, np.linalg.inv(covariance))
        posteriors.append(posterior)
    return _draw_from_mixture(posteriors, beliefs[beliefs > 0], random)


def _draw_from_mixture(
    posteriors: list[glm.Posterior], beliefs: Array, random: np.random.Generator
) -> Array:
    """Draws from the posteriors, in proportion to the prior chance and the evidence of each."""
    evidence = [posterior.log_evidence for posterior in posteriors]
    ends = np.cumsum(special.softmax(np.log(beliefs) + evidence)) * constants.DRAWS
    draws = []
    for posterior, count in zip(posteriors, np.diff(ends.round(), prepend=0), strict=True):
        # Pairs of opposite draws keep the middle where it belongs.
        normals = random.normal(size=(int(count + 1) // 2, len(posterior.mean)))
        normals = np.vstack([normals, -normals])[: int(count)]
        draws.append(posterior.mean + normals @ np.linalg.cholesky(posterior.covariance).T)
    return random.permutation(np.vstack(draws))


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
    answers: Answers | None,
    beliefs: Array,
    random: np.random.Generator,
) -> dict[str, Array]:
    """A regression's mean losses. Those that cannot be negative are drawn as logarithms."""
    draws = {}
    rows = expectation.rows
    for position, name in enumerate(LOSS_FAMILIES):
        outcome = calibration.outcomes[position]
        expected = expectation.outcomes[position]
        is_logged = outcome.family == "gamma"
        unit = expected.total / rows if is_logged else outcome.unit
        sensitivity = expected.sensitivity[0] / (rows * unit)
        noise = expected.squares / expected.total**2 if is_logged else 1 / rows
        steady = (
            sensitivity @ outcome.posterior.covariance @ sensitivity
            + outcome.posterior.dispersion * noise
            + outcome.swing**2
            + constants.STEADY_WANDER[0] ** 2
        )
        variances = steady + np.square(constants.REGRESSION_BELIEF_SPREADS)[beliefs > 0]
        middle = 0.0 if is_logged else expected.total / (rows * unit)
        posteriors = [glm.Posterior(np.array([middle]), np.array([[v]])) for v in variances]
        if answers:
            losses = outcomes_of(output, answers.predictions, answers.labels)[position] / unit
            measured, error = _weighted_mean(losses, 1 / answers.probabilities, is_logged)
            if beliefs[0] == 0:
                # Nothing is known but the answers, not even the losses' order of size.
                posteriors = [glm.Posterior(np.array([measured]), np.array([[error]]))]
            else:
                posteriors = [_updated(prior, measured, error) for prior in posteriors]
        drawn = _draw_from_mixture(posteriors, beliefs[beliefs > 0], random)[:, 0]
        draws[name] = unit * (np.exp(drawn) if is_logged else drawn)
    draws["rmse"] = np.sqrt(draws.pop("mse"))
    return draws


def _weighted_mean(losses: Array, weights: Array, is_logged: bool) -> tuple[float, float]:
    """Hájek's estimate of the mean, or its logarithm, and the variance of that."""
    shares = weights / weights.sum()
    mean = float(shares @ losses)
    size = effective_size(weights)
    # This is the variance of Student's t distribution, which allows for a small sample.
    variance = max(float(shares**2 @ (losses - mean) ** 2) * size / max(size - 3, 0.1), 1e-200)
    if not is_logged:
        return mean, variance
    return (float(np.log(mean)), variance / mean**2) if mean > 1e-50 else (-200.0, 1e-6)


def _updated(prior: glm.Posterior, measured: float, error: float) -> glm.Posterior:
    """A belief about one number, after a measurement whose variance is `error`."""
    total = prior.covariance[0, 0] + error
    surprise = measured - prior.mean[0]
    return glm.Posterior(
        prior.mean + surprise * prior.covariance[0] / total,
        prior.covariance * error / total,
        float(-(surprise**2 / total + np.log(total)) / 2),
    )
