"""Checking a bundle of format 1, which was never compared with its untouched model.

Its training table is gone, so the check uses the made-up rows that the bundle holds.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from skewlight.bundle.manifest import Manifest
from skewlight.explainers.explainer import Explainer
from skewlight.models.agreement import (
    count_disagreements,
    decided_classes,
    differing_rows,
    in_unit_range,
)
from skewlight.models.base import Signature
from skewlight.models.black_box import model_input
from skewlight.models.untouched.base import FittedColumn, UntouchedModel
from skewlight.schema.base import quoted
from skewlight.schema.column_types import ColumnType
from skewlight.schema.features import Feature, category_key, class_name
from skewlight.schema.rows import Rows
from skewlight.tables.csv_tables import NA_WORDS

_DTYPES = {"text": "str", "integer": "int64", "float": "float64", "boolean": "bool"}


def find_problem(
    manifest: Manifest, folder: Path, explainer: Explainer, examples: Rows
) -> str | None:
    """How the bundle differs from its model, as the end of a sentence, or None if it does not."""
    untouched = manifest.model.open_untouched(folder)
    if untouched is None:
        return None
    output, features = manifest.output, manifest.schema.features
    named = [category_key(name) for name in output.classes]
    known = [category_key(name) for name in untouched.classes]
    if named != known and sorted(named) == sorted(known):
        return f"its classes are not in the model's order, {quoted(untouched.classes)}"
    if untouched.detects_outliers:
        return "it does not count the outlier detector's anomalies as rare"
    values = {feature.name: _distinct(examples, column) for column, feature in enumerate(features)}
    fitted = untouched.fitted_columns(manifest.schema.names, values.__getitem__)
    for feature in features:
        if feature.name in fitted and _misspelled(
            feature, values[feature.name], fitted[feature.name]
        ):
            return f"its categories in column {feature.name!r} are not those of the model"
    rows = explainer.acceptable(examples)[0]
    typed = tuple(_typed(feature, fitted.get(feature.name)) for feature in features)
    declares_tensors = any(feature.is_media or feature.tensor for feature in features)
    signature = manifest.model.open(folder).signature if declares_tensors else Signature()
    data = model_input(untouched, signature, replace(rows, features=typed))
    scores, numbers = explainer.scores(rows), untouched.predict(data)
    kind = "unknown" if numbers.shape[1] == 1 and not untouched.classes else untouched.kind
    differs = differing_rows(scores, manifest.emits, numbers, kind, untouched.rounding)
    if manifest.emits == "logit" and untouched.kind == "value" and not in_unit_range(numbers):
        differs[:] = True
    if differs.any():
        return f"its answers differ from the model's own in {differs.mean():.0%} of trial rows"
    if not rows.media and _credits_wrong_feature(explainer, rows):
        return "it credits an encoded column to the wrong feature"
    return _decision_problem(manifest, untouched, explainer, rows, data)


def _credits_wrong_feature(explainer: Explainer, rows: Rows) -> bool:
    """Whether mixing encoded rows, as explainers do, differs from encoding mixed rows."""
    model = explainer.model
    donors = np.random.default_rng(0).integers(len(rows), size=rows.values.shape)
    encoded = model.encode(rows)
    mixed = encoded.score(np.take_along_axis(encoded.matrix, donors[:, model.owner], 0))
    expected = model.scores(rows.with_values(np.take_along_axis(rows.values, donors, 0)))
    return bool(differing_rows(mixed, "value", expected, "value", 0).any())


def _decision_problem(
    manifest: Manifest, untouched: UntouchedModel, explainer: Explainer, rows: Rows, data: object
) -> str | None:
    output = manifest.output
    # Any other threshold, or a calibrator, was the user's own choice.
    if not untouched.thresholds or output.threshold != 0.5 or output.calibrator:
        return None
    decided = decided_classes(untouched.decide(data), untouched.classes)
    predictions = output.predictions(explainer.scores(rows))
    if decided is not None and count_disagreements(output, predictions, decided):
        return "it decides at 0.5, but the model has a threshold of its own"
    return None


def _distinct(examples: Rows, column: int) -> list[object]:
    feature = examples.features[column]
    if feature.categorical:
        return list(feature.categories)
    return [] if feature.is_media else np.unique(examples.values[:, column]).tolist()


def _misspelled(feature: Feature, values: list[object], fitted: FittedColumn) -> bool:
    """Whether the table's reader trimmed, dropped, rounded or invented one of the categories."""
    held = {category_key(str(value)) for value in values} - {"nan"}
    known = {category_key(category) for category in fitted.categories}
    lost = {name for name in known - held if not name or name.strip() in held}
    invented = (held - known) & NA_WORDS
    other_type = (feature.storage == "text") != isinstance(fitted.categories[0], str)
    return bool(lost or invented or (other_type and not fitted.native) or not held & known)


def _typed(feature: Feature, fitted: FittedColumn | None) -> Feature:
    """The feature with the type that its column most likely had."""
    if feature.is_media:
        return feature
    if not (fitted and fitted.native):
        return replace(feature, column_type=ColumnType(_DTYPES[feature.storage]))
    names = tuple(map(class_name, fitted.categories))
    storage = {str: "text", int: "integer", bool: "boolean"}.get(
        type(fitted.categories[0]), "float"
    )
    return replace(
        feature,
        storage=storage,  # type: ignore[arg-type]
        column_type=ColumnType(fitted.dtype or _DTYPES[storage], names, closed=True),
    )
