"""Binding a loaded model to the features of its training table, and scoring that table.

Binding gives an `Explainer`. It also tests which features may be missing or hold an unseen
category. When the model refuses the table, the errors here name the column at fault.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from skewlight.bundle.baselines import named_baselines
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.models.base import Adapter, Emits, Model
from skewlight.registration import baselines, media_sample, output_inference, pixel_ranges, probing
from skewlight.registration.options import Options
from skewlight.registration.reference_builder import Progress
from skewlight.registration.sample_sizes import sample_sizes
from skewlight.registration.training import Training
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows

#: The table is scored in batches of about this many encoded values, which bounds memory.
_CELLS_PER_CALL = 1 << 21


def bind(
    adapter: Adapter, training: Training, options: Options, emits: Emits | None
) -> tuple[Explainer, Training, Emits, Rows]:
    """Return the explainer, the training rows with final features, `emits`, and example rows.

    `emits` says what the model's numbers are, such as logits. If it is None, it is guessed from
    the model's outputs and the labels. The explainer's output is a placeholder until
    `settle_output` has run.
    """
    typical = baselines.default_baseline(training.rows, training.weights)
    training = _with_pixel_ranges(adapter, training, typical)
    model, emits, examples = _bind_model(adapter, training, typical, options, emits)
    features = baselines.with_encoded_baselines(examples.features, model, training.entries)
    training = training.with_features(features)
    typical = replace(typical, features=features)
    explainer = Explainer(model, training.schema, Output("regression", "identity"), typical)
    if options.baseline is None:
        chosen = baselines.bundle_baselines(typical, training.entries)
    else:
        chosen = named_baselines(options.baseline, typical)
    config = ExplainConfig(baselines=chosen)
    explainer.baselines = explainer.substitute_refused(config.baselines or typical)[0]
    if training.schema.media:
        training = training.thinned(media_sample.rows_to_score(explainer))
        examples.values[:, training.schema.media] = 0
    return explainer, training, emits, examples


def _with_pixel_ranges(adapter: Adapter, training: Training, typical: Rows) -> Training:
    def bind_scorer(rows: Rows) -> Callable[[Rows], Array]:
        return adapter.bind(rows, adapter.signature.emits or "value").scores

    with reporting_model_errors(training.rows):
        rows = pixel_ranges.find_ranges(training.rows, typical, training.labels, bind_scorer)
    return training.with_features(rows.features)


@contextmanager
def reporting_model_errors(rows: Rows) -> Iterator[None]:
    """Turn whatever the model raises for these rows into a `SkewlightError`."""
    try:
        yield
    except SkewlightError:
        raise
    except Exception as error:
        raise SkewlightError(_misfit_message(rows, error)) from error


def _bind_model(
    adapter: Adapter, training: Training, baseline: Rows, options: Options, emits: Emits | None
) -> tuple[Model, Emits, Rows]:
    """The bound model, what it emits, and example rows whose features say what it can take."""
    random = np.random.default_rng(0)
    rows = training.rows
    # Each column is drawn independently, so that the bundle holds no real row.
    count = sample_sizes(rows).examples
    values = np.column_stack([random.choice(column, count) for column in rows.values.T])
    examples = rows.with_values(np.where(np.isnan(values), baseline.values, values))
    with reporting_model_errors(examples):
        if emits is None:
            raw = adapter.bind(examples, "value").scores(examples)
            emits = output_inference.guess_emits(raw, training.labels, options)
        model = adapter.bind(examples, emits)
        model.scores(examples)
    features = tuple(_with_limits(model, examples[:8], j) for j in range(len(rows.features)))
    return model, emits, replace(examples, features=features)


def _misfit_message(examples: Rows, error: Exception) -> str:
    """The model's error, with the first column one of whose categories the error quotes."""
    cause = str(error).strip()[:600]
    suspects = [
        feature.name
        for feature in examples.features
        if feature.categorical and any(repr(name) in cause for name in feature.categories[:10_000])
    ]
    where = f" (see column {suspects[0]!r})" if suspects else ""
    return f"The model does not take the table's rows{where}: {type(error).__name__}: {cause}"


def _with_limits(model: Model, examples: Rows, column: int) -> Feature:
    """The feature, marked with whether the model takes a missing value and an unseen category."""
    feature = examples.features[column]
    if feature.is_media:
        return feature
    missing = probing.with_column(examples, column, np.nan)
    takes_missing = probing.tolerates(model.scores, missing)
    if takes_missing and model.network and len(examples.features) > 1:
        # Some activations turn NaN into zero, which also erases the other features' effects.
        # Such a network gives every row the same score.
        takes_missing = bool(np.ptp(model.scores(missing)) or not np.ptp(model.scores(examples)))
    unseen = probing.with_column(examples, column, len(feature.categories))
    takes_unseen = not feature.categorical or probing.tolerates(model.scores, unseen)
    return replace(feature, takes_missing=takes_missing, takes_unseen=takes_unseen)


def score_all(explainer: Explainer, rows: Rows, progress: Progress) -> Array:
    """The model's scores, of shape (rows, scores). A score that is not finite is an error."""
    batch_size = max(256, _CELLS_PER_CALL // len(explainer.model.owner))
    batch_scores = []
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        with reporting_model_errors(batch):
            scores = explainer.scores(batch)
        bad_rows = np.nonzero(~np.isfinite(scores))[0]
        if len(bad_rows):
            raise SkewlightError(_not_finite_message(explainer, batch[bad_rows[:1]]))
        batch_scores.append(scores)
        progress("Scoring the table", min(1, (start + batch_size) / len(rows)))
    return np.concatenate(batch_scores)


def _not_finite_message(explainer: Explainer, row: Rows) -> str:
    """Name the value at fault, by putting each of the row's values into the baseline in turn."""
    for j, (name, value) in enumerate(row.to_dicts()[0].items()):
        if row.media:
            break
        trial = probing.with_column(explainer.baselines[:1], j, row.values[0, j])
        if not probing.tolerates(explainer.scores, trial):
            return (
                f"The model's output is not a finite number where column {name!r} holds {value!r}."
            )
    return f"The model's output is not a finite number for the row {str(row.to_dicts()[0])[:2000]}."
