"""Checking a bundle of format 1, whose registration never compared it with its untouched model.

The *untouched model* is the model file as its own library loads and calls it. The training table is
no longer at hand, so the comparison uses the made-up example rows that the bundle holds.

Each `_problem` function returns the end of a sentence about the bundle, or None if all is well.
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
from skewlight.models.loading import open_adapter, open_untouched
from skewlight.models.untouched.base import FittedColumn, UntouchedModel
from skewlight.schema.column_types import ColumnType
from skewlight.schema.errors import quoted
from skewlight.schema.features import Feature, Storage, category_key, class_name
from skewlight.schema.kinds import kind_of
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.tables.csv_tables import NA_WORDS

_DTYPE_BY_STORAGE = {"text": "str", "integer": "int64", "float": "float64", "boolean": "bool"}
_STORAGE_BY_TYPE: dict[type, Storage] = {str: "text", int: "integer", bool: "boolean"}


def find_problem(
    manifest: Manifest, folder: Path, explainer: Explainer, examples: Rows
) -> str | None:
    """How the bundle differs from its model, as the end of a sentence, or None if it does not."""
    untouched = open_untouched(manifest.model, folder)
    if untouched is None:
        return None
    if problem := _class_problem(manifest.output, untouched):
        return problem

    features = manifest.schema.features
    values_by_name = {
        feature.name: kind_of(feature).distinct_values(examples.values[:, column])
        for column, feature in enumerate(features)
    }
    fitted_by_name = untouched.fitted_columns(manifest.schema.names, values_by_name.__getitem__)
    for feature in features:
        fitted = fitted_by_name.get(feature.name)
        if fitted and _categories_differ(feature, values_by_name[feature.name], fitted):
            return f"its categories in column {feature.name!r} are not those of the model"

    if untouched.has_missing_marker and explainer.model.forests:
        return "it ignores the number by which the model marks missing values"

    rows, _ = explainer.substitute_refused(examples)
    typed_features = tuple(
        _with_likely_type(feature, fitted_by_name.get(feature.name)) for feature in features
    )
    declares_tensors = any(feature.is_media or feature.tensor for feature in features)
    signature = open_adapter(manifest.model, folder).signature if declares_tensors else Signature()
    untouched_input = model_input(untouched, signature, replace(rows, features=typed_features))
    return (
        _answer_problem(manifest, untouched, explainer, rows, untouched_input)
        or _encoding_problem(explainer, rows)
        or _decision_problem(manifest.output, untouched, explainer, rows, untouched_input)
    )


def _class_problem(output: Output, untouched: UntouchedModel) -> str | None:
    bundle_classes = [category_key(name) for name in output.classes]
    model_classes = [category_key(name) for name in untouched.classes]
    if bundle_classes != model_classes and sorted(bundle_classes) == sorted(model_classes):
        return f"its classes are not in the model's order, {quoted(untouched.classes)}"
    if untouched.detects_outliers:
        return "it does not count the outlier detector's anomalies as rare"
    return None


def _answer_problem(
    manifest: Manifest,
    untouched: UntouchedModel,
    explainer: Explainer,
    rows: Rows,
    untouched_input: object,
) -> str | None:
    scores = explainer.scores(rows)
    answers = untouched.predict(untouched_input)
    answer_kind = "unknown" if answers.shape[1] == 1 and not untouched.classes else untouched.kind
    differs = differing_rows(scores, manifest.emits, answers, answer_kind, untouched.rounding)
    if manifest.emits == "logit" and untouched.kind == "value" and not in_unit_range(answers):
        # The bundle treats the model as a classifier, but its answers cannot be probabilities.
        differs[:] = True
    if differs.any():
        return f"its answers differ from the model's own in {differs.mean():.0%} of trial rows"
    return None


def _encoding_problem(explainer: Explainer, rows: Rows) -> str | None:
    """Explainers mix encoded rows. That must give the same scores as encoding mixed rows does."""
    if rows.media:
        return None
    model = explainer.model
    # Shape (rows, features): the row from which each mixed row takes each feature.
    donors = np.random.default_rng(0).integers(len(rows), size=rows.values.shape)
    encoded = model.encode(rows)
    scores = encoded.score(np.take_along_axis(encoded.matrix, donors[:, model.owner], axis=0))
    expected = model.scores(rows.with_values(np.take_along_axis(rows.values, donors, axis=0)))
    if differing_rows(scores, "value", expected, "value", 0).any():
        return "it credits an encoded column to the wrong feature"
    return None


def _decision_problem(
    output: Output,
    untouched: UntouchedModel,
    explainer: Explainer,
    rows: Rows,
    untouched_input: object,
) -> str | None:
    # Any other threshold, or a calibrator, was chosen by the user.
    if not untouched.thresholds or output.threshold != 0.5 or output.calibrator:
        return None
    decisions = decided_classes(untouched.decide(untouched_input), untouched.classes)
    predictions = output.predictions(explainer.scores(rows))
    if decisions is not None and count_disagreements(output, predictions, decisions):
        return "it decides at 0.5, but the model has a threshold of its own"
    return None


def _categories_differ(feature: Feature, values: list[object], fitted: FittedColumn) -> bool:
    """Whether the table's reader trimmed, dropped, rounded or invented one of the categories."""
    in_bundle = {category_key(str(value)) for value in values} - {"nan"}
    in_model = {category_key(category) for category in fitted.categories}
    dropped_or_trimmed = any(not name or name.strip() in in_bundle for name in in_model - in_bundle)
    invented = bool((in_bundle - in_model) & NA_WORDS)
    other_type = (feature.storage == "text") != isinstance(fitted.categories[0], str)
    none_shared = not in_bundle & in_model
    return dropped_or_trimmed or invented or (other_type and not fitted.native) or none_shared


def _with_likely_type(feature: Feature, fitted: FittedColumn | None) -> Feature:
    """The feature with the type that its column most likely had in the training table."""
    if feature.is_media:
        return feature
    if not (fitted and fitted.native):
        return replace(feature, column_type=ColumnType(_DTYPE_BY_STORAGE[feature.storage]))
    categories = tuple(map(class_name, fitted.categories))
    storage = _STORAGE_BY_TYPE.get(type(fitted.categories[0]), "float")
    column_type = ColumnType(fitted.dtype or _DTYPE_BY_STORAGE[storage], categories, closed=True)
    return replace(feature, storage=storage, column_type=column_type)
