"""Finding the categories that a scikit-learn model was fitted on.

Encoders and boosters remember their categories. These describe the user's table only if the step
gets the table's values unchanged, so this module first finds such steps inside the model.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from skewlight.models.lightgbm.untouched import lightgbm_columns
from skewlight.models.untouched.base import DistinctValues, FittedColumn
from skewlight.models.xgboost.untouched import xgboost_columns

#: Where wrappers keep the fitted models that they pass their input to.
_INNER_MODEL_ATTRIBUTES = ("best_estimator_", "estimator_", "regressor_", "_preprocessor")
#: The first letters of the class names of ensembles that give every member all of their input.
_ENSEMBLES_WITH_SAME_INPUT = ("Voting", "Stacking", "OneVsRest")


def steps_on_raw_values(step: Any, names: Sequence[str]) -> Iterator[tuple[Any, Sequence[str]]]:
    """Each step that gets columns of the table unchanged, and those columns' names."""
    if not names:
        return
    yield step, names
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            yield from steps_on_raw_values(inner, names)
            if not _keeps_values(inner, names):
                break
    elif hasattr(step, "transformers_"):
        for _, inner, selection in step.transformers_:
            yield from steps_on_raw_values(inner, _selected_names(selection, names))
    else:
        for inner in _inner_models(step):
            yield from steps_on_raw_values(inner, names)


def _keeps_values(step: Any, names: Sequence[str]) -> bool:
    """Whether the step after this one still gets the table's columns, in the same positions."""
    if type(step).__name__ == "SimpleImputer":
        # An imputer drops the columns that were empty in training.
        return len(step.get_feature_names_out()) >= len(names)
    return step is None or step == "passthrough"


def _selected_names(selection: Any, names: Sequence[str]) -> list[str]:
    """The columns that a ColumnTransformer selects by names, positions, a mask or a slice."""
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
        return [] if by_name else list(names[selection])
    chosen = np.atleast_1d(selection)
    if chosen.dtype.kind in "biu":
        return [str(name) for name in np.array(names, object)[chosen]]
    return [str(name) for name in chosen]


def _inner_models(step: Any) -> list[Any]:
    """The fitted models to which a wrapper passes its input unchanged."""
    kind = type(step).__name__
    if kind == "FrozenEstimator":
        return [step.estimator]
    if hasattr(step, "calibrated_classifiers_"):
        return [calibrated.estimator for calibrated in step.calibrated_classifiers_]
    if hasattr(step, "transformer_list"):
        return [transformer for _, transformer in step.transformer_list]
    if kind.startswith(_ENSEMBLES_WITH_SAME_INPUT):
        return list(step.estimators_)
    if hasattr(step, "estimators_") or hasattr(step, "support_"):
        # Bagging and feature selection pass on only some of the columns.
        return []
    return [
        getattr(step, name)
        for name in _INNER_MODEL_ATTRIBUTES
        if getattr(step, name, None) is not None
    ]


def encoded_columns(
    estimator: Any, names: Sequence[str], distinct: DistinctValues
) -> dict[str, FittedColumn]:
    """The columns that go straight into an encoder or a booster, with the categories it knows."""
    columns: dict[str, FittedColumn] = {}
    for step, step_names in steps_on_raw_values(estimator, names):
        for name, fitted in _columns_of(step, step_names, distinct).items():
            earlier = columns.get(name, fitted)
            # The folds of a cross-validated wrapper may each have met other categories.
            # A booster's order comes first, because its trees test the categories' positions.
            if fitted.native:
                categories = fitted.categories + earlier.categories
            else:
                categories = earlier.categories + fitted.categories
            columns[name] = FittedColumn(
                categories=tuple(dict.fromkeys(categories)),
                native=earlier.native or fitted.native,
                missing_is_none=earlier.missing_is_none or fitted.missing_is_none,
                dtype=earlier.dtype or fitted.dtype,
            )
    return columns


def _columns_of(
    step: Any, names: Sequence[str], distinct: DistinctValues
) -> dict[str, FittedColumn]:
    attributes = dir(type(step))
    if "get_booster" in attributes:
        return xgboost_columns(step.get_booster(), names, distinct)
    if "booster_" in attributes:
        return lightgbm_columns(step.booster_, names, distinct)
    category_lists = getattr(step, "categories_", None)
    if not isinstance(category_lists, list) or len(category_lists) != len(names):
        return {}
    columns = {}
    for name, categories in zip(names, category_lists, strict=True):
        values = np.asarray(categories).tolist()
        present = tuple(value for value in values if isinstance(value, str | int | float))
        present = tuple(value for value in present if value == value)  # Drops NaN.
        if present:
            columns[name] = FittedColumn(
                present, missing_is_none=any(value is None for value in values)
            )
    return columns
