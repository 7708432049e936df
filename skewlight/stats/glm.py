"""Bayesian generalised linear models, with a normal prior and Laplace's approximation.

See Bishop (2006), "Pattern Recognition and Machine Learning", sections 3.5 and 4.5.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import linalg, special

from skewlight.schema.arrays import Array

#: Labels of 0 and 1 with a logit link; amounts with a log link; or any numbers with no link.
Family = Literal["binomial", "gamma", "normal"]

_MOST_NEWTON_STEPS = 40
#: A step changes no row's linear predictor by more than this, so that it cannot overshoot.
_LONGEST_STEP = 3.0
_CONVERGED_STEP = 0.01
_EVIDENCE_ROUNDS = 4


@dataclass(frozen=True)
class Observations:
    family: Family
    #: Shape (rows, coefficients).
    design: Array
    #: The other arrays have shape (rows,). An offset is added to the row's linear predictor.
    targets: Array
    offsets: Array
    weights: Array


@dataclass(frozen=True)
class Posterior:
    mean: Array
    covariance: Array
    #: The logarithm of the marginal likelihood, up to a constant that no prior changes.
    log_evidence: float = 0.0
    #: The targets' variance over the variance function. It is 1 for the binomial family.
    dispersion: float = 1.0


def inverse_link(family: Family, predictors: Array) -> Array:
    if family == "binomial":
        return special.expit(predictors)
    return np.exp(predictors) if family == "gamma" else predictors


def fit(observations: Observations, precision: Array, start: Array | None = None) -> Posterior:
    """The posterior under a prior with mean zero and this inverse covariance, by Newton's method.

    >>> ones = np.ones(4)
    >>> observations = Observations("normal", ones[:, None], 5 * ones, 0 * ones, ones)
    >>> fit(observations, precision=np.eye(1)).mean.round(6).tolist()
    [4.0]
    """
    design = observations.design
    weights = observations.weights
    coefficients = np.zeros(design.shape[1]) if start is None else start
    for _ in range(_MOST_NEWTON_STEPS):
        residuals, curvatures, _ = _likelihood_terms(observations, coefficients)
        scaled = design * np.sqrt(weights * curvatures)[:, None]
        factor = linalg.cho_factor(scaled.T @ scaled + precision)
        gradient = design.T @ (weights * residuals) - precision @ coefficients
        step = linalg.cho_solve(factor, gradient)
        longest = np.abs(design @ step).max(initial=0)
        coefficients = coefficients + step / max(1, longest / _LONGEST_STEP)
        if longest < _CONVERGED_STEP:
            break
    log_evidence = (
        weights @ _likelihood_terms(observations, coefficients)[2]
        - coefficients @ precision @ coefficients / 2
        + np.linalg.slogdet(precision)[1] / 2
        - np.log(np.diag(factor[0])).sum()
    )
    covariance = linalg.cho_solve(factor, np.eye(len(coefficients)))
    return Posterior(coefficients, covariance, float(log_evidence))


def fit_with_learnt_spreads(
    observations: Observations, groups: Array, spreads: Array, firmness: Array
) -> tuple[Posterior, Array]:
    """Fit, and learn each group of coefficients' prior standard deviation (MacKay, 1992).

    `groups` has each coefficient's group. `spreads` has a guess for each group, and `firmness` says
    how many well-measured coefficients that guess is worth. Returns the learnt spreads too.
    """
    learnt = spreads
    dispersion = 1.0
    start = None
    for _ in range(_EVIDENCE_ROUNDS):
        scaled = replace(observations, weights=observations.weights / dispersion)
        posterior = fit(scaled, np.diag(learnt[groups] ** -2.0), start)
        start = posterior.mean
        measured = 1 - np.diag(posterior.covariance) / learnt[groups] ** 2
        squares = np.bincount(groups, start**2, len(spreads)) + firmness * spreads**2
        learnt = np.sqrt(squares / (np.bincount(groups, measured, len(spreads)) + firmness))
        if observations.family != "binomial":
            residuals = _likelihood_terms(observations, start)[0]
            freedom = max(observations.weights.sum() - measured.sum(), 1)
            dispersion = max(float(observations.weights @ residuals**2 / freedom), 1e-6)
    return replace(posterior, dispersion=dispersion), learnt


def _likelihood_terms(
    observations: Observations, coefficients: Array
) -> tuple[Array, Array, Array]:
    """For each row: the log likelihood's slope, its curvature, and its value."""
    targets = observations.targets
    predictors = observations.offsets + observations.design @ coefficients
    means = inverse_link(observations.family, predictors)
    if observations.family == "binomial":
        log_likelihoods = targets * predictors - np.logaddexp(0, predictors)
        return targets - means, means * (1 - means), log_likelihoods
    if observations.family == "gamma":
        # A step by the expected curvature, which is 1, overshoots at a large outlier.
        return targets / means - 1, np.maximum(targets / means, 1), -targets / means - predictors
    return targets - means, np.ones(len(means)), -((targets - means) ** 2) / 2
