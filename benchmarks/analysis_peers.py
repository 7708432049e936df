"""lime, dice-ml and anchor-exp on the demo's network, which they get in plain numpy."""

import contextlib
import io
import re

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from skewlight.demo.flights import CATEGORIES, FEATURES, NUMBERS
from skewlight.models.backend import load_keras

#: A peer is no better on more training rows than these, and slower.
_TRAINING_ROWS = 10_000
_CODED = list(range(len(CATEGORIES)))


class Flights:
    """Rows as the peers take them: category codes, then numbers with the mean for a missing one.

    The network treats a missing number as the mean, so it answers the same.
    """

    def __init__(self, path, training, threshold):
        keras = load_keras()
        layers = keras.saving.load_model(path, compile=False).layers[-1].layers
        self.names = {name: sorted(training[name].dropna().unique()) for name in CATEGORIES}
        tables = {len(e[0]) - 1: e[0] for e in _weights(layers, keras.layers.Embedding)}
        self._tables = [tables[len(known)][1:] for known in self.names.values()]
        self._dense = _weights(layers, keras.layers.Dense)
        numbers = training[NUMBERS].to_numpy(np.float32)
        self._means, self._spreads = np.nanmean(numbers, 0), np.nanstd(numbers, 0) + 1e-6
        self.everything, self.cut = self.matrix(training), logit(threshold)
        self.missing = training[FEATURES].isna().to_numpy()
        self.sample = np.random.default_rng(0).permutation(self.everything)[:_TRAINING_ROWS]

    def matrix(self, frame):
        codes = [pd.Index(known).get_indexer(frame[name]) for name, known in self.names.items()]
        numbers = frame[NUMBERS].to_numpy(float)
        return np.column_stack([*codes, np.where(np.isnan(numbers), self._means, numbers)])

    def frame(self, matrix):
        frame = pd.DataFrame(matrix, columns=FEATURES)
        for name, known in self.names.items():
            frame[name] = pd.Series(np.array(known, object)[frame[name].astype(int)], dtype=object)
        return frame

    def logits(self, matrix):
        scaled = (matrix[:, len(_CODED) :].astype(np.float32) - self._means) / self._spreads
        hidden = np.hstack(
            [scaled, *(t[matrix[:, j].astype(int)] for j, t in enumerate(self._tables))]
        )
        for kernel, bias in self._dense[:-1]:
            hidden = np.maximum(hidden @ kernel + bias, 0)
        return (hidden @ self._dense[-1][0] + self._dense[-1][1])[:, 0].astype(float)

    def decisions(self, matrix):
        return (self.logits(matrix) >= self.cut).astype(int)

    def predict_proba(self, frame):
        """Shifted, since dice-ml decides at one half."""
        chance = expit(self.logits(self.matrix(frame)) - self.cut)
        return np.c_[1 - chance, chance]


def _weights(layers, kind):
    return [layer.get_weights() for layer in layers if isinstance(layer, kind)]


def lime(flights):
    """Gives each feature's weight."""
    from lime.lime_tabular import LimeTabularExplainer

    explainer = LimeTabularExplainer(
        flights.everything, "regression", categorical_features=_CODED, random_state=0
    )

    def explain(row):
        found = explainer.explain_instance(row, flights.logits, num_features=len(row))
        return np.array([weight for _, weight in sorted(found.local_exp[1])])

    return explain


def dice(flights, method, **settings):
    """Gives up to three changed rows."""
    import dice_ml

    table = flights.frame(flights.sample).assign(label=flights.decisions(flights.sample))
    data = dice_ml.Data(dataframe=table, continuous_features=NUMBERS, outcome_name="label")
    explainer = dice_ml.Dice(data, dice_ml.Model(model=flights, backend="sklearn"), method=method)
    # Its last step takes most of the time, and makes these answers no sparser.
    settings["posthoc_sparsity_param"] = None

    def explain(row):
        try:
            with (
                contextlib.redirect_stderr(io.StringIO()),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                found = explainer.generate_counterfactuals(flights.frame(row[None]), 3, **settings)
        except dice_ml.utils.exception.UserConfigValidationException:
            return np.empty((0, len(row)))
        return flights.matrix(found.cf_examples_list[0].final_cfs_df)

    return explain


def anchor(flights, discretizer):
    """Gives a rule as (column, low, high), ends included."""
    from anchor.anchor_tabular import AnchorTabularExplainer

    names = {j: [str(code) for code in range(len(flights.names[CATEGORIES[j]]))] for j in _CODED}
    explainer = AnchorTabularExplainer(["0", "1"], FEATURES, flights.sample, names, discretizer)

    def explain(row):
        rule = []
        for text in explainer.explain_instance(row, flights.decisions, threshold=0.95).names():
            low, name, relation, end = re.fullmatch(
                r"(?:(\S+) < )?(\S+) (\S+) (\S+)", text
            ).groups()
            above = float(end if relation == ">" else low or "-inf") + 1e-9
            ends = {"=": (float(end),) * 2, ">": (above, np.inf), "<=": (above, float(end))}
            rule.append((FEATURES.index(name), *ends[relation]))
        return rule

    return explain
