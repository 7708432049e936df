"""Choosing the background rows of the reference, and measuring the attribution curves.

The monitor never runs the model. To estimate what a change in a feature does, it looks up how
these backgrounds responded, at registration, to each of the feature's bins.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.explainers.explainer import Explainer
from skewlight.registration import probing
from skewlight.registration.sample_sizes import sample_sizes
from skewlight.registration.training import Training
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Rarity
from skewlight.schema.rows import Rows, concatenate
from skewlight.stats.bins import BINS, shares
from skewlight.stats.sampling import chances, systematic_sample

#: Each slice gets this many backgrounds of its own, so that a small slice is covered too.
_BACKGROUNDS_PER_SLICE = 24
#: The responses are stored in the bundle. This many take 120 MB.
_MOST_RESPONSES = 30_000_000
#: An attribution curve is the mean over this many coalitions.
_COALITIONS = 64
#: Probing costs the square of the number of features. With more features, it interpolates.
_MOST_FULLY_PROBED_FEATURES = 64
#: The error that interpolation may make, in standard deviations of the output. It is a fiftieth
#: of the change that pages.
_INTERPOLATION_SLACK = 0.0005


def choose_backgrounds(
    training: Training,
    rarity: Rarity,
    scopes: Array,
    predictions: Array,
    watched_count: int,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """A stratified sample of the rare rows, the nearly rare rows, all rows, and each slice.

    `scopes` is a mask of shape (scopes, rows). Returns the indexes of the chosen rows, and their
    inverse-probability weights in each scope, of shape (scopes, backgrounds).
    """
    sizes = sample_sizes(training.rows)
    affordable = _MOST_RESPONSES // (len(training.schema.features) * BINS * watched_count)
    total = int(np.clip(affordable, sizes.fewest_backgrounds, sizes.most_backgrounds))
    # A small change flips the decisions of nearly rare rows first.
    strata = [
        (scopes[RARE], total * 5 // 16),
        (_nearly_rare(rarity, scopes[RARE], predictions), total * 5 // 16),
        (scopes[ALL], total * 6 // 16),
    ]
    strata += [(in_slice, _BACKGROUNDS_PER_SLICE) for in_slice in scopes[RARE + 1 :]]
    inclusion = sum(chances(training.weights * in_stratum, count) for in_stratum, count in strata)
    chosen, inclusion = systematic_sample(np.minimum(inclusion, 1), random)
    return chosen, shares(scopes[:, chosen] * training.weights[chosen] / inclusion)


def _nearly_rare(rarity: Rarity, is_rare: Array, predictions: Array) -> Array:
    """A mask of the common rows that are nearest to being rare, twice as many as the rare ones."""
    if rarity.classes and predictions.shape[1] > 1:
        nearness = predictions[:, rarity.classes].sum(axis=1)
    else:
        ranks = predictions.max(axis=1).argsort().argsort() / len(is_rare)
        if rarity.classes:
            nearness = ranks if rarity.classes[0] == 1 else -ranks
        else:
            nearness = np.abs(ranks - 0.5)
    common_rows = np.flatnonzero(~is_rare)
    nearest_first = common_rows[np.argsort(-nearness[common_rows])]
    is_near = np.zeros_like(is_rare)
    is_near[nearest_first[: max(2 * is_rare.sum(), 16)]] = True
    return is_near


def measure_responses(
    explainer: Explainer,
    training: Training,
    typical: Array,
    background_indexes: Array,
    contrast: Array,
    output_spread: Array,
    random: np.random.Generator,
    report_share: Callable[[float], None],
) -> tuple[Array, Array]:
    """Each feature's attribution curve, and each background's response to each bin.

    `typical` has each bin's typical value, with shape (features, BINS). The curves have shape
    (features, BINS, watched), and the responses (features, backgrounds, BINS, watched).
    """
    rows = training.rows
    baselines = explainer.baselines
    feature_count = len(rows.features)
    if len(training.schema.media) == feature_count:
        # An image or a text cannot be set to the typical value of a bin.
        shape = (feature_count, len(background_indexes), BINS, contrast.shape[1])
        responses = np.zeros(shape, np.float32)
        return responses[:, 0], responses
    coalitions = _draw_coalitions(training, baselines, random)
    backgrounds = replace(baselines, values=rows.values[background_indexes], media=rows.media)
    # The baselines follow the bins as further probes, because a curve is relative to them.
    probes = concatenate([probing.probe_rows(explainer, typical), baselines[:16]])
    interpolates = feature_count > _MOST_FULLY_PROBED_FEATURES
    slack = _INTERPOLATION_SLACK * output_spread if interpolates else None
    gains, responses = probing.responses(
        explainer, coalitions, backgrounds, probes, contrast, slack, report_share
    )
    curves = gains[:, :BINS] - gains[:, BINS:].mean(axis=1, keepdims=True)
    return curves, np.ascontiguousarray(responses[:, :, :BINS])


def _draw_coalitions(training: Training, baselines: Rows, random: np.random.Generator) -> Rows:
    """Rows in which some features come from a training row, and the others from a baseline.

    A Shapley value is a feature's mean gain over coalitions in which every other feature is present
    with the same, uniformly drawn, probability. This is the multilinear extension of Owen (1972).
    """
    rows = training.rows
    probabilities = (np.arange(_COALITIONS) + 0.5) / _COALITIONS
    is_present = random.random((_COALITIONS, len(rows.features))) < probabilities[:, None]
    is_present[:, training.schema.media] = True
    absent_values = baselines.values[np.arange(_COALITIONS) % len(baselines)]
    present_values = rows.values[training.draw(_COALITIONS, random)]
    values = np.where(is_present, present_values, absent_values)
    return replace(baselines, values=values, media=rows.media)
