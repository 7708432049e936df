"""Random faults in a model's inputs, and the harm that each does to the model's answers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from skewlight.tables.columns import to_rows

KINDS = ("unit", "offset", "default", "null", "stuck", "swapped categories", "swapped columns")
#: The shares of the rows that a fault may affect.
SHARES = (0.1, 0.3, 1.0)
_UNIT_FACTORS = (0.001, 0.01, 0.1, 0.3048, 0.4536, 1.609, 2.54, 10, 100, 1000)
#: In standard deviations of the feature.
_OFFSETS = (0.05, 0.2, 0.5, 1, 2)
#: Two categories are equally common if the rarer has at least this share of the other's count.
_EQUALLY_COMMON_RATIO = 0.8

#: A fault is harmful if it reaches either of these.
HARMFUL_OUTPUT_CHANGE = 0.1
HARMFUL_FLIPPED_SHARE = 0.25
#: A fault is harmless if it stays within both of these.
HARMLESS_OUTPUT_CHANGE = 0.02
HARMLESS_FLIPPED_SHARE = 0.05


@dataclass
class Fault:
    kind: str
    features: tuple[str, ...]
    share: float
    faulty_rows: pd.DataFrame
    #: Such a swap leaves the feature's distribution nearly as it was, so it is hard to detect.
    swaps_equally_common: bool = False


class Harm(NamedTuple):
    #: The mean absolute change of the output, in standard deviations of the reference output.
    output_change: float
    #: The decisions that became rare or stopped being rare, as a share of the rare decisions.
    flipped_share: float

    @property
    def grade(self):
        change, flipped = self
        if change >= HARMFUL_OUTPUT_CHANGE or flipped >= HARMFUL_FLIPPED_SHARE:
            return "harmful"
        if change <= HARMLESS_OUTPUT_CHANGE and flipped < HARMLESS_FLIPPED_SHARE:
            return "harmless"
        return "in between"


def _features_for(kind, training):
    if kind in ("default", "null", "stuck"):
        return list(training.features)
    return training.categorical_names if kind == "swapped categories" else training.numeric_names


def inject(training, clean_rows, random):
    """Put a random fault into a copy of the rows. Its size comes from the training table."""
    kind = str(random.choice([kind for kind in KINDS if _features_for(kind, training)]))
    share = float(random.choice(SHARES))
    feature = str(random.choice(_features_for(kind, training)))
    affected = random.random(len(clean_rows)) < share
    rows = clean_rows.copy()
    values = rows.loc[affected, feature]
    training_values = training.features[feature].dropna()
    fault = Fault(kind, (feature,), share, rows)
    if kind == "unit":
        rows.loc[affected, feature] = values * random.choice(_UNIT_FACTORS)
    elif kind == "offset":
        offset = random.choice((-1, 1)) * random.choice(_OFFSETS) * training_values.std()
        rows.loc[affected, feature] = values + offset
    elif kind == "default":
        is_categorical = feature in training.categorical_names
        rows.loc[affected, feature] = "unknown" if is_categorical else float(random.choice((0, -1)))
    elif kind == "null":
        rows.loc[affected, feature] = None
    elif kind == "stuck":
        rows.loc[affected, feature] = training_values.iloc[random.integers(len(training_values))]
    elif kind == "swapped categories":
        counts = training_values.value_counts()
        first, second = random.choice(counts.index, 2, replace=False, p=counts / counts.sum())
        rows.loc[affected, feature] = values.replace({first: second, second: first})
        smaller, larger = sorted([counts[first], counts[second]])
        fault.swaps_equally_common = bool(smaller >= _EQUALLY_COMMON_RATIO * larger)
    else:
        other = str(random.choice([name for name in training.numeric_names if name != feature]))
        rows.loc[affected, [feature, other]] = rows.loc[affected, [other, feature]].to_numpy()
        fault.features = (feature, other)
    return fault


def _outputs_and_rare_flags(bundle, rows):
    scores = bundle.explainer.scores(to_rows(rows, bundle.schema.features))
    predictions = bundle.output.predictions(scores)
    is_rare = bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))
    outputs = scores @ bundle.output.contrast(np.arange(scores.shape[1])).T
    return outputs, is_rare


def measure_harm(bundle, clean_rows, faulty_rows):
    """Compare the model's answers on the same rows with and without the fault."""
    clean_outputs, was_rare = _outputs_and_rare_flags(bundle, clean_rows)
    faulty_outputs, is_rare = _outputs_and_rare_flags(bundle, faulty_rows)
    mean_changes = np.abs(faulty_outputs - clean_outputs).mean(axis=0)
    output_change = (mean_changes / bundle.reference.distributions.output_spread).max()
    flipped_share = (was_rare != is_rare).sum() / max(was_rare.sum(), 1)
    return Harm(float(output_change), float(flipped_share))
