"""Evidence that the ratio of two rates is below a limit, which stays valid under repeated looks.

This is the running test of universal inference (Wasserman, Ramdas and Balakrishnan, 2020, section
8). It divides the data's likelihood under Krichevsky and Trofimov's mixture by their greatest
likelihood among the rates whose ratio meets the limit. If the true ratio meets the limit, the
chance that this quotient ever reaches 1 / alpha is at most alpha, by Ville's inequality.
"""

import numpy as np
from scipy import special

from skewlight.schema.arrays import Array


def log_evidence(first: Array, second: Array, limit: float) -> Array:
    """The logarithm of the evidence that the first rate is below `limit` times the second.

    Both have shape (..., 2), with the number of trials and then of hits. The result is minus
    infinity where the observed rates meet the limit.

    >>> log_evidence(np.array([[1_000, 100], [1_000, 390]]), np.array([1_000, 400]), 0.8).round()
    array([ 79., -inf])
    """
    first_trials, first_hits = np.moveaxis(np.asarray(first, float), -1, 0)
    second_trials, second_hits = np.moveaxis(np.asarray(second, float), -1, 0)
    # The most likely second rate, where the ratio is just at the limit (Koopman, 1984).
    square = limit * (first_trials + second_trials)
    linear = limit * (first_trials + second_hits) + first_hits + second_trials
    hits = first_hits + second_hits
    rate = 2 * hits / (linear + np.sqrt(np.maximum(linear**2 - 4 * square * hits, 0)))
    evidence = _log_quotient(first_trials, first_hits, limit * rate)
    evidence = evidence + _log_quotient(second_trials, second_hits, rate)
    is_below = first_hits * second_trials < limit * second_hits * first_trials
    return np.where(is_below, evidence, -np.inf)


def _log_quotient(trials: Array, hits: Array, rate: Array) -> Array:
    """The log likelihood under the mixture, less that at one rate."""
    misses = trials - hits
    mixture = special.betaln(hits + 0.5, misses + 0.5) - special.betaln(0.5, 0.5)
    rate = np.minimum(rate, 1)
    return np.asarray(mixture - special.xlogy(hits, rate) - special.xlog1py(misses, -rate))
