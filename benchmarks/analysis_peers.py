"""lime, dice-ml and anchor-exp on the demo's network, which they get in plain numpy."""

import contextlib
import io
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from skewlight.demo.flights import CATEGORIES, FEATURES, NUMBERS
from skewlight.models.backend import load_keras

#: With more training rows than this, a peer is slower and no better.
_PEER_TRAINING_ROWS = 10_000
#: In a matrix of flights, the categories' codes come first.
_CATEGORY_COLUMNS = list(range(len(CATEGORIES)))


class Condition(NamedTuple):
    """One part of an anchor: the column lies between `low` and `high`, both included."""

    column: int
    low: float
    high: float


def _weights_of(layers, layer_type):
    return [layer.get_weights() for layer in layers if isinstance(layer, layer_type)]


class NumpyFlightModel:
    """The demo's network and training rows, in the form that the peers take.

    A matrix holds the categories' codes and then the numbers. A missing number becomes the mean.
    The network does the same, so its answers do not change.
    """

    def __init__(self, model_path, training, threshold):
        keras = load_keras()
        layers = keras.saving.load_model(model_path, compile=False).layers[-1].layers
        self.categories = {name: sorted(training[name].dropna().unique()) for name in CATEGORIES}
        # Each embedding is recognised by its length. Its first row is for unknown categories.
        embeddings = [weights[0][1:] for weights in _weights_of(layers, keras.layers.Embedding)]
        embedding_by_length = {len(embedding): embedding for embedding in embeddings}
        self._embeddings = [embedding_by_length[len(names)] for names in self.categories.values()]
        self._dense_layers = _weights_of(layers, keras.layers.Dense)
        numbers = training[NUMBERS].to_numpy(np.float32)
        self._means = np.nanmean(numbers, axis=0)
        self._deviations = np.nanstd(numbers, axis=0) + 1e-6
        self._threshold_logit = logit(threshold)
        self.training_matrix = self.to_matrix(training)
        self.training_is_missing = training[FEATURES].isna().to_numpy()
        shuffled = np.random.default_rng(0).permutation(self.training_matrix)
        self.training_sample = shuffled[:_PEER_TRAINING_ROWS]

    def to_matrix(self, frame):
        codes = [
            pd.Index(categories).get_indexer(frame[name])
            for name, categories in self.categories.items()
        ]
        numbers = frame[NUMBERS].to_numpy(float)
        return np.column_stack([*codes, np.where(np.isnan(numbers), self._means, numbers)])

    def to_frame(self, matrix):
        frame = pd.DataFrame(matrix, columns=FEATURES)
        for name, categories in self.categories.items():
            values = np.array(categories, object)[frame[name].astype(int)]
            frame[name] = pd.Series(values, dtype=object)
        return frame

    def logits(self, matrix):
        numbers = matrix[:, len(CATEGORIES) :].astype(np.float32)
        embedded = [
            embedding[matrix[:, column].astype(int)]
            for column, embedding in enumerate(self._embeddings)
        ]
        activations = np.hstack([(numbers - self._means) / self._deviations, *embedded])
        for kernel, bias in self._dense_layers[:-1]:
            activations = np.maximum(activations @ kernel + bias, 0)
        kernel, bias = self._dense_layers[-1]
        return (activations @ kernel + bias)[:, 0].astype(float)

    def decisions(self, matrix):
        return (self.logits(matrix) >= self._threshold_logit).astype(int)

    def predict_proba(self, frame):
        """Shift the probabilities to put the threshold at one half, where dice-ml decides."""
        probabilities = expit(self.logits(self.to_matrix(frame)) - self._threshold_logit)
        return np.c_[1 - probabilities, probabilities]


def lime_peer(model):
    """Return a function from a row to each feature's weight."""
    from lime.lime_tabular import LimeTabularExplainer

    explainer = LimeTabularExplainer(
        model.training_matrix, "regression", categorical_features=_CATEGORY_COLUMNS, random_state=0
    )

    def explain(row):
        explanation = explainer.explain_instance(row, model.logits, num_features=len(row))
        return np.array([weight for _, weight in sorted(explanation.local_exp[1])])

    return explain


def dice_peer(model, method, **settings):
    """Return a function from a row to a matrix of up to three counterfactuals."""
    import dice_ml

    sample = model.training_sample
    table = model.to_frame(sample).assign(label=model.decisions(sample))
    data = dice_ml.Data(dataframe=table, continuous_features=NUMBERS, outcome_name="label")
    explainer = dice_ml.Dice(data, dice_ml.Model(model=model, backend="sklearn"), method=method)
    # dice-ml's sparsity step takes most of its time, and makes these answers no sparser.
    settings["posthoc_sparsity_param"] = None

    def explain(row):
        try:
            with (
                contextlib.redirect_stderr(io.StringIO()),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                answer = explainer.generate_counterfactuals(
                    model.to_frame(row[None]), 3, **settings
                )
        except dice_ml.utils.exception.UserConfigValidationException:
            # This is how dice-ml says that it found no counterfactual.
            return np.empty((0, len(row)))
        return model.to_matrix(answer.cf_examples_list[0].final_cfs_df)

    return explain


def _parse_condition(text):
    """Read one of anchor-exp's conditions, such as "origin = 2" or "5.0 < hour <= 9.0"."""
    lower_text, feature, relation, value_text = re.fullmatch(
        r"(?:(\S+) < )?(\S+) (\S+) (\S+)", text
    ).groups()
    column = FEATURES.index(feature)
    value = float(value_text)
    if relation == "=":
        return Condition(column, value, value)
    # anchor-exp's lower bounds are strict, so they are raised a little.
    if relation == ">":
        return Condition(column, value + 1e-9, np.inf)
    return Condition(column, float(lower_text or "-inf") + 1e-9, value)


def anchor_peer(model, discretizer):
    """Return a function from a row to its anchor, as a list of conditions."""
    from anchor.anchor_tabular import AnchorTabularExplainer

    code_names = {
        column: [str(code) for code in range(len(categories))]
        for column, categories in enumerate(model.categories.values())
    }
    explainer = AnchorTabularExplainer(
        ["0", "1"], FEATURES, model.training_sample, code_names, discretizer
    )

    def explain(row):
        anchor = explainer.explain_instance(row, model.decisions, threshold=0.95)
        return [_parse_condition(text) for text in anchor.names()]

    return explain
