"""Measuring how long a call takes, and how far attributions are from the truth."""

import time

import numpy as np

from skewlight.explainers.explainer import ExplainConfig
from skewlight.tables.columns import to_rows

#: A call that takes longer than this many seconds is timed once.
_LONG_CALL_SECONDS = 2
_MAX_EXACT_FEATURES = 16


def timed_call(function, *arguments, **keywords):
    """Return the function's result, and the seconds that the call took."""
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - started


def median_seconds(function, is_warm=False):
    """Return the median time of a call, from at least half a second of calls.

    One untimed call comes first, because it may compile. `is_warm` leaves that call out.
    """
    if not is_warm:
        function()
    times = [timed_call(function)[1]]
    while sum(times) < 0.5 or (len(times) < 3 and times[0] < _LONG_CALL_SECONDS):
        times.append(timed_call(function)[1])
    return float(np.median(times))


def relative_errors(attributions, truth):
    """Return each row's L1 distance from the truth, divided by the L1 size of the truth."""
    return np.abs(attributions - truth).sum(axis=1) / np.maximum(np.abs(truth).sum(axis=1), 1e-12)


def true_attributions(bundle, rows, method):
    """Return the attributions that estimates are judged against.

    `method` is "shapley" or "integrated-gradients". Shapley values of a few features are exact.
    Otherwise this is Skewlight's own estimate, at a bound 25 times tighter than the default.
    """
    if method == "shapley" and rows.shape[1] <= _MAX_EXACT_FEATURES:
        method = "exact-shapley"
    # With seeds of its own, the truth's small error is independent of the estimate's error.
    seeds = np.arange(1, len(rows) + 1, dtype=np.uint64)
    config = ExplainConfig(method, max_error=0.002, budget=200_000)
    return bundle.explainer.explain(
        to_rows(rows, bundle.schema.features), config, seeds
    ).attributions
