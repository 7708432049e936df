"""The adapter for scikit-learn estimators and pipelines, from pickle or joblib files.

If each column that a pipeline's transformers make depends on only one feature, the transformers
run once for each row, and only the final estimator sees the mixed rows. Any other pipeline is
called whole on every mixed row.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.base import Adapter, Emits, Model, Signature, black_box
from skewlight.models.forest_model import forest_model
from skewlight.models.sklearn.trees import FinalEstimator, booster_adapter, read_estimator
from skewlight.models.tensors import flat_batch, is_lone_item
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature, class_name
from skewlight.schema.rows import Rows, call_by_types

#: With more columns, dense rows cost more than running a sparse pipeline on every mixed row.
_MAX_DENSE_COLUMNS = 4096
# Categories that no real table holds. They show what a pipeline does with an unseen one.
_UNSEEN_TEXT = "\x00"
_UNSEEN_NUMBER = "-987654321"


def load_pickle(path: Path, all_trees: bool = False) -> Adapter:
    """The adapter for a pickled model.

    Unpickling runs code. `skewlight.bundle.storage` says which files are trusted to get here.
    """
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
        self._transformers: list[Any] = []
        last_step = estimator
        # A pipeline's last step may be another pipeline.
        while hasattr(last_step, "steps"):
            *earlier_steps, last_step = (step for _, step in last_step.steps)
            # An imbalanced-learn sampler has no transform, because it acts only in training.
            self._transformers += [step for step in earlier_steps if hasattr(step, "transform")]
        self._final: FinalEstimator = read_estimator(last_step)
        names = getattr(estimator, "feature_names_in_", None)
        self.signature = Signature(
            inputs=None if names is None else dict.fromkeys(map(str, names), "any"),
            width=getattr(estimator, "n_features_in_", None),
            emits=self._final.emits,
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
        final = self._final

        def transformed(rows: Rows) -> Array:
            return final.to_matrix(self._transform(rows))

        def predict(rows: Rows) -> Array:
            return final.predict(self._transform(rows))

        def encode(rows: Rows) -> Array:
            if self._transformers or any(feature.categorical for feature in rows.features):
                return np.asarray(call_by_types(transformed, rows))
            return final.to_matrix(rows.values)

        owner = None
        # If strings reach the final estimator, there is no matrix and the pipeline is a black box.
        with suppress(ValueError, TypeError):
            owner = None if examples.media else _find_column_features(encode, examples)
        if owner is None:
            return black_box(partial(call_by_types, predict), examples.features, emits)
        return forest_model(final.trees, encode, owner, final.predict_matrix, examples, emits)


def _find_column_features(encode: Callable[[Rows], Array], examples: Rows) -> Array | None:
    """The feature that each encoded column depends on, or None if a column depends on several.

    One feature at a time is given other values, to see which columns change.
    """
    encoded = encode(examples)
    if encoded.shape[1] > _MAX_DENSE_COLUMNS:
        return None
    owner = np.full(encoded.shape[1], -1)
    for position, feature in enumerate(examples.features):
        rows = examples
        if feature.categorical:
            unseen = _UNSEEN_TEXT if feature.storage == "text" else _UNSEEN_NUMBER
            rows = replace(examples, unseen={position: (unseen,)})
        for values in _trial_values(feature, examples.values[:, position]):
            row_indexes = np.arange(len(values)) % len(examples)
            trial_rows = rows[row_indexes]
            trial_rows.values[:, position] = values
            # If the pipeline refuses a value, no explanation will give it that value either.
            with suppress(ValueError, TypeError), np.errstate(all="ignore"):
                changed = ~_equal_or_both_nan(encode(trial_rows), encoded[row_indexes]).all(axis=0)
                if np.any(changed & (owner >= 0) & (owner != position)):
                    return None
                owner[changed] = position
    # A column that never changed is constant, so it can belong to any feature.
    return np.maximum(owner, 0)


def _trial_values(feature: Feature, example_values: Array) -> list[Array]:
    """Sets of values to try for a feature. A pipeline may refuse one set and accept the others."""
    missing = np.array([np.nan])
    if not feature.categorical:
        return [example_values[::-1], np.array([-1e30, 1e30]), missing]
    codes = np.arange(min(len(feature.categories), _MAX_DENSE_COLUMNS))
    unseen_code = np.array([len(feature.categories)])
    if not feature.column_type:
        # Bundles of format 1 had no second trial, and their records must replay as they were.
        return [codes, unseen_code, missing]
    # A category may be tried in a row that already has it, so each is tried in a second row.
    return [codes, np.roll(codes, 1), unseen_code, missing]


def _equal_or_both_nan(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))
