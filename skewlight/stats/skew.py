"""Skew: the Wasserstein-1 distance between live and reference attributions.

All the traffic's counts, put through each feature's attribution curve, give its distribution
nearly free of noise but without interactions. The explained sample tells what the curve gets
wrong. That correction is added as far as it stands out from its own noise.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats.constants import CORRECTION_CAUTION

#: Distributions lie on a grid that is even near zero and logarithmic beyond the influence.
_GRID = np.sinh(np.linspace(-9, 9, 145)) / 8
_STEPS = np.diff(_GRID)


def _on_grid(values: Array, weights: Array) -> Array:
    """Distribution functions, shape (series, grid steps), from two arrays of (series, points).

    A point's weight is split between its two grid neighbours so as to keep its mean.
    """
    values = np.clip(values, _GRID[0], _GRID[-1])
    lower = np.minimum(((np.arcsinh(8 * values) + 9) * 8).astype(int), len(_STEPS) - 1)
    upper_part = weights * (values - _GRID[lower]) / _STEPS[lower]
    cells = (lower + np.arange(len(values))[:, None] * len(_GRID)).ravel()
    size = len(values) * len(_GRID)
    mass = np.bincount(cells, (weights - upper_part).ravel(), size)
    mass += np.bincount(cells + 1, upper_part.ravel(), size)
    return np.cumsum(mass.reshape(len(values), -1), axis=1)[:, :-1]


@dataclass(frozen=True)
class Correction:
    """By series, explained rows' distribution function less their curve's; and its variance."""

    shape: Array
    noise: Array


def correction(attributions: Array, from_curves: Array, weights: Array, units: Array) -> Correction:
    """From shapes (series, rows); `units` is each series' typical size."""
    weights = weights / max(weights.sum(), 1e-300)
    true = attributions / units[:, None]
    expected = from_curves / units[:, None]
    shape = _on_grid(true, weights[None]) - _on_grid(expected, weights[None])
    noise = np.abs(true - expected) @ weights**2 if len(weights) else np.full(len(units), np.inf)
    return Correction(shape, noise)


def disagreement(live: Correction, base: Correction) -> tuple[Array, Array]:
    """The squared distance between two corrections, and what noise alone would give."""
    return (live.shape - base.shape) ** 2 @ _STEPS, live.noise + base.noise + 1e-12


def distances(
    curves: Array,
    share_changes: Array,
    units: Array,
    live: Correction | None = None,
    base: Correction | None = None,
) -> Array:
    """Each series' Wasserstein-1 distance, from its curve and its change in shares.

    Both have shape (series, BINS). The distance is the area between the two distribution functions
    (Vallender, 1974). Here a quarter of the rows move from an attribution of 0 to one of 2:

    >>> distances(np.array([[0.0, 2.0]]), np.array([[-0.25, 0.25]]), np.ones(1)).round(2).tolist()
    [0.5]
    """
    difference = _on_grid(curves / units[:, None], share_changes)
    if live and base:
        signal, noise = disagreement(live, base)
        # With no signal the ratio overflows to infinity, which rightly gives no trust.
        with np.errstate(over="ignore"):
            trust = np.clip(1 - CORRECTION_CAUTION * noise / np.maximum(signal, 1e-300), 0, 1)
        difference += trust[:, None] * (live.shape - base.shape)
    return np.asarray(np.abs(difference) @ _STEPS * units)


def unexplained(live: Correction, base: Correction, units: Array) -> Array:
    """The part of the distance that only the explained sample shows."""
    return np.asarray(np.abs(live.shape - base.shape) @ _STEPS * units)


def ndcg(live_influence: Array, reference_influence: Array) -> float:
    """How well the live ranking of features agrees with the reference's. 1 is the same order.

    This is the normalised discounted cumulative gain (Järvelin and Kekäläinen, 2002). Both
    arguments have shape (players,).

    >>> round(ndcg(np.array([1, 2]), np.array([1, 0])), 2)
    0.63
    """
    discounts = 1 / np.log2(np.arange(len(live_influence)) + 2)
    best = np.sort(reference_influence)[::-1] @ discounts
    gain = reference_influence[np.argsort(-live_influence, kind="stable")] @ discounts
    return float(gain / best) if best > 0 else 1.0
