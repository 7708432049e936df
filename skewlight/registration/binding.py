"""Fitting a loaded model to its training rows, and finding out what it can take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from skewlight.bundle.baselines import named_baselines
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.models.base import Adapter, Emits, Model
from skewlight.registration import baselines, media_inputs, media_sample, output_inference, probing
from skewlight.registration.options import Options
from skewlight.registration.reference_builder import Progress
from skewlight.registration.sample_sizes import sample_sizes
from skewlight.registration.training import Training, default_baseline
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows

_CELLS_PER_CALL = 1 << 21


def bind(
    adapter: Adapter, training: Training, options: Options, emits: Emits | None
) -> tuple[Explainer, Training, Emits, Rows]:
    """The explainer, the rows with their final features, what the model emits, and examples.

    Without `emits`, the model's outputs and the labels decide it.
    """

    def scorer(rows: Rows) -> Any:
        return adapter.bind(rows, adapter.signature.emits or "value").scores

    if training.schema.media:
        # Missing plain values must not stand in the way of trying the images.
        rows, typical = training.rows, default_baseline(training.rows, training.weights).values
        with as_misfit(rows):
            filled = rows.with_values(np.where(np.isnan(rows.values), typical, rows.values))
            rows = media_inputs.find_ranges(filled, training.labels, scorer)
        training = training.with_features(rows.features)
    baseline = default_baseline(training.rows, training.weights)
    model, emits, examples = _bind(adapter, training, baseline, options, emits)
    features = baselines.with_encoded_baselines(examples.features, model, training.entries)
    training, own = training.with_features(features), replace(baseline, features=features)
    explainer = Explainer(model, training.schema, Output("regression", "identity"), own)
    if options.baseline is None:
        given = baselines.bundle_baselines(own, training.entries)
    else:
        given = named_baselines(options.baseline, own)
    explainer.baselines = explainer.acceptable(ExplainConfig(baselines=given).baselines or own)[0]
    if training.schema.media:
        training = training.thinned(media_sample.rows_to_score(explainer))
        examples.values[:, training.schema.media] = 0
    return explainer, training, emits, examples


@contextmanager
def as_misfit(rows: Rows) -> Iterator[None]:
    try:
        yield
    except SkewlightError:
        raise
    except Exception as error:
        raise SkewlightError(_misfit(rows, error)) from error


def _bind(
    adapter: Adapter, training: Training, baseline: Rows, options: Options, emits: Emits | None
) -> tuple[Model, Emits, Rows]:
    """The bound model, what it emits, and example rows whose features say what it can take."""
    random, rows = np.random.default_rng(0), training.rows
    # Each column is drawn apart, so that the bundle holds no real row.
    count = sample_sizes(rows).examples
    values = np.column_stack([random.choice(column, count) for column in rows.values.T])
    examples = rows.with_values(np.where(np.isnan(values), baseline.values, values))
    with as_misfit(examples):
        if emits is None:
            raw = adapter.bind(examples, "value").scores(examples)
            emits = output_inference.guess_emits(raw, training.labels, options)
        model = adapter.bind(examples, emits)
        model.scores(examples)
    features = tuple(_with_limits(model, examples[:8], j) for j in range(len(rows.features)))
    return model, emits, replace(examples, features=features)


def _misfit(examples: Rows, error: Exception) -> str:
    cause = str(error).strip()[:600]
    hints = [
        feature.name
        for feature in examples.features
        if feature.categorical and any(repr(name) in cause for name in feature.categories[:10_000])
    ]
    where = f" (see column {hints[0]!r})" if hints else ""
    return f"The model does not take the table's rows{where}: {type(error).__name__}: {cause}"


def _with_limits(model: Model, examples: Rows, column: int) -> Feature:
    feature = examples.features[column]
    if feature.is_media:
        return feature
    missing = probing.with_column(examples, column, np.nan)
    takes_missing = probing.tolerates(model.scores, missing)
    if takes_missing and model.network and len(examples.features) > 1:
        # Some activations turn NaN into zero, and with it all that the other features said.
        takes_missing = bool(np.ptp(model.scores(missing)) or not np.ptp(model.scores(examples)))
    unseen = probing.with_column(examples, column, len(feature.categories))
    takes_unseen = not feature.categorical or probing.tolerates(model.scores, unseen)
    return replace(feature, takes_missing=takes_missing, takes_unseen=takes_unseen)


def score_all(explainer: Explainer, rows: Rows, progress: Progress) -> Array:
    size, parts = max(256, _CELLS_PER_CALL // len(explainer.model.owner)), []
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        with as_misfit(part):
            parts.append(explainer.scores(part))
        if not np.isfinite(parts[-1]).all():
            raise SkewlightError(
                _not_finite(explainer, part[np.nonzero(~np.isfinite(parts[-1]))[0][:1]])
            )
        progress("Scoring the table", min(1, (start + size) / len(rows)))
    return np.concatenate(parts)


def _not_finite(explainer: Explainer, row: Rows) -> str:
    for j, (name, value) in enumerate(row.to_dicts()[0].items()):
        if row.media:
            break
        alone = probing.with_column(explainer.baselines[:1], j, row.values[0, j])
        if not probing.tolerates(explainer.scores, alone):
            return (
                f"The model's output is not a finite number where column {name!r} holds {value!r}."
            )
    return f"The model's output is not a finite number for the row {str(row.to_dicts()[0])[:2000]}."
