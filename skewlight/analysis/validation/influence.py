"""Each feature's influence in a period, from the explained sample, beside that in training."""

from dataclasses import dataclass

import numpy as np

from skewlight.audit.export import KnownModel
from skewlight.audit.protection import Protection
from skewlight.quality.fairness.gaps import read_sample
from skewlight.quality.fairness.groups import MIN_GROUP_EVENTS
from skewlight.quality.history import QualityHistory
from skewlight.stats.intervals import estimate
from skewlight.store.listings import Selection


@dataclass(frozen=True)
class FeatureInfluence:
    feature: str
    training: float
    #: Both are None if too few of the period's predictions are explained.
    live: float | None = None
    standard_error: float | None = None


@dataclass(frozen=True)
class Influence:
    records: int
    #: The most influential comes first.
    features: list[FeatureInfluence]


def read_influence(
    history: QualityHistory,
    model: KnownModel,
    since: float | None,
    until: float | None,
    protection: Protection,
) -> Influence:
    """With several classes it is the mean over the watched ones, as at registration."""
    description = model.description
    watched = [0]
    if description["task"] == "multiclass":
        watched = [reference.column for reference in history.yardstick.score_references]
        model = model._replace(description=description | {"watched": watched})
    selection = Selection(since=since, until=until)
    samples = [read_sample(history.database, model, index, selection) for index in watched]
    records = len(samples[0].weights) if samples else 0
    features = [
        FeatureInfluence(name, description["influence"][name]) for name in description["players"]
    ]
    # An erasure may have taken a record away between two of those reads.
    samples = [sample for sample in samples if len(sample.weights) == records]
    if records >= MIN_GROUP_EVENTS:
        sizes = np.mean([np.abs(sample.attributions) for sample in samples], axis=0)
        means = estimate(sizes, samples[0].weights)
        features = [
            FeatureInfluence(known.feature, known.training, float(mean), float(error))
            for known, mean, error in zip(features, means.value[0], means.error[0], strict=True)
        ]
    features.sort(key=lambda known: (-(known.live or 0), -known.training))
    return Influence(records, [one for one in features if not protection.covers(one.feature)])
