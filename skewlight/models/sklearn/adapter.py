"""scikit-learn estimators and pipelines, from pickle or joblib files."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, Signature, black_box
from skewlight.models.forest import forest_model
from skewlight.models.sklearn.trees import FinalEstimator, booster_adapter, read_estimator
from skewlight.models.tensors import flat_batch, is_lone_item
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import class_name
from skewlight.schema.rows import Rows, call_by_types

#: Beyond this, dense rows cost more than running a sparse pipeline on every mix.
_WIDEST_DENSE = 4096


def load_pickle(path: Path, all_trees: bool = False) -> Adapter:
    """Unpickling runs code: see `skewlight.bundle.storage` for which files may get here."""
    import joblib

    estimator = joblib.load(path)
    estimator = getattr(estimator, "best_estimator_", estimator)
    library = type(estimator).__module__.partition(".")[0]
    if library in ("xgboost", "lightgbm"):
        adapter = booster_adapter(estimator, all_trees)
        adapter.signature = replace(adapter.signature, classes=_classes(estimator))
        return adapter
    if not hasattr(estimator, "predict"):
        raise SkewlightError(f"{path} holds a {type(estimator).__name__}, which cannot predict.")
    return SklearnAdapter(estimator)


def _classes(estimator: Any) -> tuple[str, ...]:
    classes = np.asarray(getattr(estimator, "classes_", [])).tolist()
    return tuple(map(class_name, classes))


class SklearnAdapter(Adapter):
    def __init__(self, estimator: Any):
        warnings.filterwarnings("ignore", "X does not have valid feature names|Found unknown categ")
        self._last = estimator
        self._transformers: list[Any] = []
        while hasattr(self._last, "steps"):
            # An imbalanced-learn sampler has no transform: it acts in training only.
            self._transformers += [s for _, s in self._last.steps[:-1] if hasattr(s, "transform")]
            self._last = self._last.steps[-1][1]
        self._reading: FinalEstimator = read_estimator(self._last)
        names = getattr(estimator, "feature_names_in_", None)
        self.signature = Signature(
            inputs=None if names is None else dict.fromkeys(map(str, names), "any"),
            width=getattr(estimator, "n_features_in_", None),
            emits=self._reading.emits,
            classes=_classes(estimator),
        )

    def _transform(self, rows: Rows) -> Any:
        if is_lone_item(rows) and not self.signature.inputs:
            data = flat_batch(rows)
        else:
            data = rows.to_pandas()
            data = data if self.signature.inputs else data.to_numpy()
        for transformer in self._transformers:
            data = transformer.transform(data)
        return data

    def bind(self, examples: Rows, emits: Emits) -> Model:
        reading = self._reading

        def transformed(rows: Rows) -> Array:
            return reading.matrix(self._transform(rows))

        def predict(rows: Rows) -> Array:
            return reading.whole(self._transform(rows))

        def encode(rows: Rows) -> Array:
            if self._transformers or any(feature.categorical for feature in rows.features):
                return np.asarray(call_by_types(transformed, rows))
            return reading.matrix(rows.values)

        owner = None
        # Text that reaches the last step is that step's business.
        with suppress(ValueError, TypeError):
            owner = None if examples.media else _find_owners(encode, examples)
        if owner is None:
            return black_box(partial(call_by_types, predict), examples.features, emits)
        return forest_model(reading.trees, encode, owner, reading.on_matrix, examples, emits)


def _find_owners(encode: Callable[[Rows], Array], examples: Rows) -> Array | None:
    """The one feature behind each transformed column, or None where columns mix features."""
    encoded = encode(examples)
    if encoded.shape[1] > _WIDEST_DENSE:
        return None
    owner = np.full(encoded.shape[1], -1)
    for column, feature in enumerate(examples.features):
        values = examples.values[:, column]
        if feature.categorical:
            unseen = "\x00" if feature.storage == "text" else "-987654321"
            rows = replace(examples, unseen={column: (unseen,)})
            trials = [np.arange(min(len(feature.categories), _WIDEST_DENSE))]
            if feature.column_type:
                # A category may meet a row that already has it. Bundles of format 1 lack this
                # second trial, and their records must replay as they were.
                trials.append(np.roll(trials[0], 1))
            trials.append(np.array([len(feature.categories)]))
        else:
            rows, trials = examples, [values[::-1], np.array([-1e30, 1e30])]
        for trial in [*trials, np.array([np.nan])]:
            backgrounds = np.arange(len(trial)) % len(examples)
            probe = rows[backgrounds]
            probe.values[:, column] = trial
            # A value that the pipeline refuses is one that it is never given.
            with suppress(ValueError, TypeError), np.errstate(all="ignore"):
                moved = ~_same(encode(probe), encoded[backgrounds]).all(axis=0)
                if np.any(moved & (owner >= 0) & (owner != column)):
                    return None
                owner[moved] = column
    return np.maximum(owner, 0)


def _same(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))
