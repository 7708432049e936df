"""How often each of many categories will occur in new data from the same population.

A thinly observed category's count is a poor forecast. Categories that were lucky in training come
back less often, unlucky ones more often, and some of the traffic goes to categories never seen.
Good (1953) estimates that last share. Robbins' empirical Bayes (1956) corrects the others,
here with the nonparametric maximum-likelihood prior of Kiefer and Wolfowitz (1956).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS

#: Chance moves a larger count by under 2%, so it is its own forecast.
_LARGEST_CORRECTED = 2500
#: A Poisson count's square root has a standard deviation of one half.
_GRID_STEP = 0.125
_ITERATIONS = 500


@dataclass(frozen=True)
class CountForecast:
    """Expected counts in a new sample of the same size, each of shape (categories,).

    `left_out` is right for a bin whose categories were chosen without regard to their counts.
    `posterior` is right for a bin that was chosen by nothing else. Bins follow the model's effects,
    which may depend on the counts, as with target encoding. So the truth lies between the two.
    """

    left_out: Array
    posterior: Array
    posterior_deviation: Array
    #: The categories that did not occur will have as many rows as the singletons had. This is the
    #: standard error of that estimate, beyond the error that any count has (Esty, 1983).
    unobserved_error: float
    #: About how many categories did not occur (Chao, 1984).
    unobserved_categories: float


def forecast_counts(counts: Array) -> CountForecast:
    """From each category's number of rows, shape (categories,).

    >>> counts = np.random.default_rng(0).poisson(10, 2000)
    >>> int(counts.max()), round(forecast_counts(counts).posterior[counts.argmax()])
    (23, 11)
    """
    singletons = np.count_nonzero(counts == 1)
    doubletons = np.count_nonzero(counts == 2)
    posterior = counts.astype(float)
    deviation = np.sqrt(posterior)
    corrected = (counts > 0) & (counts <= _LARGEST_CORRECTED)
    if corrected.any():
        posterior[corrected], deviation[corrected] = _posterior_rates(counts[corrected])
    return CountForecast(
        left_out=np.where(counts > 1, counts, 0.0),
        posterior=posterior,
        posterior_deviation=deviation,
        unobserved_error=float(np.sqrt(2 * doubletons)),
        unobserved_categories=singletons**2 / (2 * doubletons + 2),
    )


def _posterior_rates(counts: Array) -> tuple[Array, Array]:
    """The mean and deviation of each count's rate, under a zero-truncated Poisson mixture."""
    distinct, inverse, frequency = np.unique(counts, return_inverse=True, return_counts=True)
    rates = np.arange(_GRID_STEP / 4, np.sqrt(distinct[-1]) + 1, _GRID_STEP) ** 2
    log_likelihood = xlogy(distinct[:, None], rates) - rates - np.log(-np.expm1(-rates))
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    prior = np.full(len(rates), 1 / len(rates))
    for _ in range(_ITERATIONS):
        # The floor keeps the arithmetic clear of subnormal numbers, which are slow.
        prior = np.maximum(prior * (frequency / (likelihood @ prior) @ likelihood), 1e-30)
    posterior = likelihood * prior / (likelihood @ prior)[:, None]
    mean = posterior @ rates
    deviation = np.sqrt(np.maximum(posterior @ rates**2 - mean**2, 0))
    return mean[inverse], deviation[inverse]


def forecast_bins(
    forecast: CountForecast, bin_of_category: Array, row_mass: Array
) -> tuple[Array, Array]:
    """Each bin's expected weight, and half the signed gap between the two forecasts of it.

    Both have shape (BINS,). `row_mass` is the weight that one occurrence of each category adds.
    """
    left_out, posterior, deviation = (
        np.bincount(bin_of_category, counts * row_mass, BINS)
        for counts in (forecast.left_out, forecast.posterior, forecast.posterior_deviation)
    )
    posterior *= left_out.sum() / max(posterior.sum(), 1e-300)
    # Where all categories are about equally likely, no bin can be far from the posterior.
    left_out = np.clip(left_out, posterior - deviation, posterior + deviation)
    left_out *= posterior.sum() / max(left_out.sum(), 1e-300)
    return (left_out + posterior) / 2, (left_out - posterior) / 2
