"""How far a calibration is off for some rows, and what labels say about that.

Without labels, the calibration is taken to hold, as far as its own rows could measure it. Labels
decide among three beliefs (it holds, it is a little off, or it is void), and say by how much. So an
estimate stays where labels agree with it, and follows them where they do not.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from skewlight.quality import constants
from skewlight.quality.calibration import OutcomeModel
from skewlight.quality.expectation import ExpectedOutcome, Points, drift_terms
from skewlight.schema.arrays import Array
from skewlight.stats import glm


def all_drift_terms(outcome: OutcomeModel, scores: Array, is_decided: Array) -> Array:
    """The three `drift_terms`, and then the bends of the curve. Shape (rows, terms)."""
    return np.hstack([drift_terms(outcome, scores, is_decided), outcome.bends(scores)])


def swing_variances(outcome: OutcomeModel) -> Array:
    """How much the three `drift_terms` differ from one period to the next on a steady stream."""
    return np.square(constants.STEADY_WANDER) + np.array([outcome.swing**2, 0, 0])


def draw_drifts(
    outcome: OutcomeModel,
    expected: ExpectedOutcome,
    observations: glm.Observations | None,
    are_earlier: bool,
    beliefs: Array,
    random: np.random.Generator,
) -> Array:
    """The coefficients of `all_drift_terms` in each simulation of a class, shape (draws, terms).

    `are_earlier` says that the observations are of other rows, which came before these.
    """
    points = Points.of(expected)
    terms = drift_terms(outcome, points.scores, points.is_decided)
    information = terms.T @ (terms * (points.rows * points.chances * (1 - points.chances))[:, None])
    projection = np.linalg.pinv(information, 1e-8, hermitian=True) @ expected.sensitivity
    calibration_error = projection @ outcome.posterior.covariance @ projection.T
    swings = swing_variances(outcome)
    if observations:
        # The last three coefficients are the observed period's own swing.
        design = np.hstack([observations.design, observations.design[:, :3]])
        observations = replace(observations, design=design)
    posteriors = []
    for spreads in np.compress(beliefs > 0, constants.BELIEF_SPREADS, axis=0):
        lasting = np.diag(np.repeat(spreads, [1, 1, 1, len(outcome.knots) - 1]) ** 2)
        lasting[:3, :3] += calibration_error
        # Without this, a calibration that rests on no rows would leave the matrix singular.
        lasting += 1e-9 * np.eye(len(lasting))
        covariance = linalg.block_diag(lasting, np.diag(swings))
        posterior = glm.Posterior(np.zeros(len(covariance)), covariance)
        if observations:
            posterior = glm.fit(observations, np.linalg.inv(covariance))
        posteriors.append(posterior)
    drifts, own_swings = np.hsplit(draw_from_mixture(posteriors, beliefs, random), [-3])
    if are_earlier:
        own_swings = later_swings(drifts[:, :3].mean(axis=0), swings, random)
    drifts[:, :3] += own_swings
    return drifts


def draw_loss_drifts(
    calibration_error: float,
    swing: float,
    measurement: tuple[float, float] | None,
    is_earlier: bool,
    beliefs: Array,
    random: np.random.Generator,
) -> Array:
    """How far a regression's mean loss is from the expected one in each simulation.

    The first two arguments are variances. `measurement` is an observed drift, and its variance.
    """
    posteriors = []
    for spread in np.compress(beliefs > 0, constants.REGRESSION_BELIEF_SPREADS):
        # The drift is the sum of a lasting part and of the period's own swing.
        variances = np.array([calibration_error + spread**2 + 1e-9, swing])
        posterior = glm.Posterior(np.zeros(2), np.diag(variances))
        if measurement:
            drift, error = measurement
            total = variances.sum() + max(error, 1e-9)
            posterior = glm.Posterior(
                variances * drift / total,
                posterior.covariance - np.outer(variances, variances) / total,
                float(-(drift**2 / total + np.log(total)) / 2),
            )
        posteriors.append(posterior)
    drifts, own_swings = draw_from_mixture(posteriors, beliefs, random).T
    if is_earlier:
        own_swings = later_swings(drifts.mean(keepdims=True), np.array([swing]), random)[:, 0]
    return drifts + own_swings


def later_swings(drift: Array, variances: Array, random: np.random.Generator) -> Array:
    """A later period has swings of its own, and what has drifted may go on, or turn back."""
    spreads = np.sqrt(variances + (constants.FURTHER_DRIFT * drift) ** 2)
    return random.normal(0, spreads, (constants.DRAWS, len(drift)))


def draw_from_mixture(
    posteriors: list[glm.Posterior], beliefs: Array, random: np.random.Generator
) -> Array:
    """Draws from the posteriors of the beliefs that have a chance, by that chance and evidence."""
    evidence = [posterior.log_evidence for posterior in posteriors]
    ends = np.cumsum(special.softmax(np.log(beliefs[beliefs > 0]) + evidence)) * constants.DRAWS
    draws = []
    for posterior, count in zip(posteriors, np.diff(ends.round(), prepend=0), strict=True):
        # Pairs of opposite draws keep the middle where it belongs.
        normals = random.normal(size=(int(count + 1) // 2, len(posterior.mean)))
        normals = np.vstack([normals, -normals])[: int(count)]
        draws.append(posterior.mean + normals @ np.linalg.cholesky(posterior.covariance).T)
    return random.permutation(np.vstack(draws))
