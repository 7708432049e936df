"""Other monitors' rules, each as a score that grows with its alarm. They see the same window."""

import numpy as np
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance

from skewlight.stats.skew import ndcg

RULES = (
    "Rank agreement of influence (NDCG)",
    "Change in influence",
    "Skew from the explained sample alone",
    "Input drift",
    "Importance x input drift",
)


def _input_drift(trained, live, categorical):
    """Evidently's distances for large samples; missing counts as a category's value."""
    if categorical or trained.nunique() <= 5:
        shares = [column.value_counts(normalize=True, dropna=False) for column in (trained, live)]
        return jensenshannon(*shares[0].align(shares[1], fill_value=0))
    trained, live = trained.dropna(), live.dropna()
    return (
        wasserstein_distance(trained[:5000], live) / max(trained.std(), 1e-3) if len(live) else 1.0
    )


def score_rules(bundle, table, window, attributions, weights):
    """`attributions` and `weights` are those of the window's audit records."""
    sample, names = bundle.reference.sample, bundle.schema.players
    spread = bundle.reference.distributions.output_spread
    trained = np.array([bundle.manifest.influence[name] for name in names])
    live = np.average(np.abs(attributions).mean(axis=2), axis=0, weights=weights)
    skew = max(
        wasserstein_distance(
            attributions[:, j, k], sample.attributions[:, j, k], weights, sample.weights
        )
        / spread[k]
        for j in range(len(names))
        for k in range(len(spread))
    )
    drift = np.array(
        [_input_drift(table.features[n], window[n], n in table.categories) for n in names]
    )
    scores = (
        1 - ndcg(live, trained),
        np.abs(live - trained).max() / spread.mean(),
        skew,
        drift.max(),
    )
    return dict(zip(RULES, (*scores, (drift * trained).max() / spread.mean()), strict=True))


def best_in_hindsight(scores, harmful):
    """Missed faults and needless pages at the threshold that makes their sum least."""
    scores, harmful = np.array(scores), np.array(harmful)
    errors = [
        (int((harmful & (scores < level)).sum()), int((~harmful & (scores >= level)).sum()))
        for level in [*np.unique(scores), np.inf]
    ]
    return min(errors, key=sum)
