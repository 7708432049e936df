"""The rules that other monitors use. Each gives a window of events a score; higher is worse."""

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance

from skewlight.stats.skew import ndcg

RULES = (
    "Importance x input drift",
    "Input drift",
    "Skew from the explained sample alone",
    "Change in influence",
    "Rank agreement of influence (NDCG)",
)
#: As in Evidently, a number with no more distinct values than this is treated as a category.
_FEW_VALUES = 5
_MAX_TRAINING_VALUES = 5_000


def _jensen_shannon_distance(training_values, live_values):
    """Compare the shares of each value. Null counts as a value."""
    training_shares = training_values.value_counts(normalize=True, dropna=False)
    live_shares = live_values.value_counts(normalize=True, dropna=False)
    return jensenshannon(*training_shares.align(live_shares, fill_value=0))


def input_drift(training_values, live_values, is_categorical):
    """Measure one feature's drift with Evidently's distances for large samples.

    The Wasserstein distance cannot see nulls. So a number's drift is the larger of two distances:
    one between the values that are present, and one between the shares of nulls.
    """
    if is_categorical or training_values.nunique() <= _FEW_VALUES:
        return _jensen_shannon_distance(training_values, live_values)
    null_drift = _jensen_shannon_distance(training_values.isna(), live_values.isna())
    if live_values.isna().all():
        return 1.0
    distance = wasserstein_distance(
        training_values.dropna()[:_MAX_TRAINING_VALUES], live_values.dropna()
    )
    return max(distance / max(training_values.std(), 1e-3), null_drift)


def score_window(bundle, training, window, attributions, weights):
    """Return each rule's score.

    `window` holds all the live rows. `attributions` (records, features, outputs) and `weights`
    (records,) describe the rows among them that Skewlight explained.
    """
    reference = bundle.reference.sample
    names = bundle.schema.players
    output_spread = bundle.reference.distributions.output_spread
    training_influence = np.array([bundle.manifest.influence[name] for name in names])
    live_influence = np.average(np.abs(attributions).mean(axis=2), axis=0, weights=weights)
    skews = [
        wasserstein_distance(
            attributions[:, feature, output],
            reference.attributions[:, feature, output],
            weights,
            reference.weights,
        )
        / output_spread[output]
        for feature, output in np.ndindex(attributions.shape[1:])
    ]
    categorical_names = training.categorical_names
    drifts = [
        input_drift(training.features[name], window[name], name in categorical_names)
        for name in names
    ]
    scores = (
        (training_influence * drifts).max() / output_spread.mean(),
        max(drifts),
        max(skews),
        np.abs(live_influence - training_influence).max() / output_spread.mean(),
        1 - ndcg(live_influence, training_influence),
    )
    return dict(zip(RULES, scores, strict=True))


def best_threshold(harmful_scores, harmless_scores):
    """Return the threshold that makes the fewest mistakes on these very faults.

    A mistake is a harmful fault below the threshold, or a harmless fault at or above it.
    """

    def count_mistakes(threshold):
        return (harmful_scores < threshold).sum() + (harmless_scores >= threshold).sum()

    return min([*np.unique(harmful_scores), np.inf], key=count_mistakes)
