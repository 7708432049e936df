"""Random faults in a model's inputs, and the harm that each does to the model's answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skewlight.tables.columns import to_rows

KINDS = ("unit", "offset", "default", "null", "stuck", "swapped categories", "swapped columns")
#: A "whole offset" keeps whole numbers whole, so no single value gives it away.
ALL_KINDS = (*KINDS, "whole offset", "renamed codes")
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
    #: A mask over the rows: those that went through the fault, even if they came out the same.
    affected: np.ndarray
    #: The factor, the offset, the value put in, or a dict from true categories to faulty ones.
    parameter: Any = None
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
    present = list(training.features.columns[training.features.notna().any()])
    numbers = [name for name in training.numeric_names if name in present]
    if kind in ("default", "null", "stuck"):
        return present
    if kind in ("swapped categories", "renamed codes"):
        return [
            name for name in training.categorical_names if training.features[name].nunique() > 1
        ]
    if kind == "swapped columns" and len(numbers) < 2:
        return []
    return numbers


def _draw_parameter(kind, training_values, is_categorical, random):
    if kind == "unit":
        return float(random.choice(_UNIT_FACTORS))
    if kind in ("offset", "whole offset"):
        sign = random.choice((-1, 1))
        size = random.choice(_OFFSETS) * training_values.std()
        return float(sign * (size if kind == "offset" else np.ceil(size)))
    if kind == "default":
        return "unknown" if is_categorical else float(random.choice((0, -1)))
    if kind == "stuck":
        return training_values.iloc[random.integers(len(training_values))]
    if kind in ("swapped categories", "renamed codes"):
        counts = training_values.value_counts()
        first, second = random.choice(counts.index, 2, replace=False, p=counts / counts.sum())
        if kind == "swapped categories":
            return {first: second, second: first}
        renamed = counts.index if random.random() < 0.5 else [first]
        return {code: f"v2_{code}" for code in renamed}
    return None


def inject(training, clean_rows, random, kinds=KINDS, shares=SHARES, ramp_rows=0):
    """Put a random fault into a copy of the rows. Its size comes from the training table.

    With `ramp_rows`, the fault is rolled out: it reaches its share only after so many rows.
    """
    kind = str(random.choice([kind for kind in kinds if _features_for(kind, training)]))
    share = float(random.choice(shares))
    feature = str(random.choice(_features_for(kind, training)))
    progress = np.minimum((np.arange(len(clean_rows)) + 1) / max(ramp_rows, 1), 1)
    affected = random.random(len(clean_rows)) < share * progress
    rows = clean_rows.copy()
    values = rows.loc[affected, feature]
    training_values = training.features[feature].dropna()
    is_categorical = feature in training.categorical_names
    parameter = _draw_parameter(kind, training_values, is_categorical, random)
    fault = Fault(kind, (feature,), share, rows, affected, parameter)
    if kind == "unit":
        rows.loc[affected, feature] = values * parameter
    elif kind in ("offset", "whole offset"):
        rows.loc[affected, feature] = values + parameter
    elif kind in ("default", "null", "stuck"):
        rows.loc[affected, feature] = parameter
    elif kind == "swapped columns":
        other = str(random.choice([name for name in training.numeric_names if name != feature]))
        rows.loc[affected, [feature, other]] = rows.loc[affected, [other, feature]].to_numpy()
        fault.features = (feature, other)
    else:
        rows.loc[affected, feature] = values.replace(parameter)
    if kind == "swapped categories":
        smaller, larger = sorted(training_values.value_counts()[list(parameter)])
        fault.swaps_equally_common = bool(smaller >= _EQUALLY_COMMON_RATIO * larger)
    return fault


def _outputs_and_rare_flags(bundle, rows):
    scores = bundle.explainer.scores(to_rows(rows, bundle.schema.features))
    predictions = bundle.output.predictions(scores)
    is_rare = bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))
    outputs = scores @ bundle.output.contrast(np.arange(scores.shape[1])).T
    return outputs, is_rare


def measure_harm(bundle, clean_rows, faulty_rows, fewest_rare=1):
    """Compare the model's answers on the same rows with and without the fault.

    Flipped decisions are a share of the rare ones, which count as `fewest_rare` at least.
    """
    clean_outputs, was_rare = _outputs_and_rare_flags(bundle, clean_rows)
    faulty_outputs, is_rare = _outputs_and_rare_flags(bundle, faulty_rows)
    mean_changes = np.abs(faulty_outputs - clean_outputs).mean(axis=0)
    output_change = (mean_changes / bundle.reference.distributions.output_spread).max()
    flipped_share = (was_rare != is_rare).sum() / max(was_rare.sum(), fewest_rare)
    return Harm(float(output_change), float(flipped_share))
