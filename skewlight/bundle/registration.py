"""`register`: from a model and its training table to a bundle."""

import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.bundle import answers, probing, storage
from skewlight.bundle.bundle import Bundle, load
from skewlight.bundle.manifest import Manifest
from skewlight.bundle.measuring import Measurer, Progress
from skewlight.bundle.options import Options
from skewlight.bundle.training import Training, default_baseline, read_slices, read_training
from skewlight.explainers.choosing import choose_method
from skewlight.explainers.explainer import Explainer, Question
from skewlight.models.base import Adapter, Emits, Model
from skewlight.models.files import ModelFile, identify, save_object
from skewlight.models.function import import_modules
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.columns import to_rows
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output, Rarity
from skewlight.schema.rows import Rows
from skewlight.schema.tables import read_table

#: The monitor follows the rare classes and then the most predicted, up to this many.
MOST_WATCHED = 10
MOST_KEPT_ROWS = 100_000
_EXAMPLES = 128
_CELLS_PER_CALL = 1 << 21


def register(
    model: Any,
    training_data: Any,
    out: str | PathLike[str],
    *,
    progress: Progress = lambda stage, share: None,
    **options: Any,
) -> Bundle:
    """Make a bundle in the new folder `out`, and return it.

    `model` is a path, an import path, or a Keras, scikit-learn, XGBoost or LightGBM model.
    `training_data` is a path or a data frame. `options` are the fields of `Options`.
    """
    settings, folder = Options(**options), Path(out)
    storage.require_vacant(folder)
    import_modules(settings.imports)
    with tempfile.TemporaryDirectory() as scratch:
        named = isinstance(model, str | PathLike)
        file = identify(model if named else save_object(model, Path(scratch)))
        explainer = _build(file, read_table(training_data), settings, folder, progress)
    bundle = load(folder)
    bundle.adopt(explainer)
    return bundle


def _build(
    file: ModelFile, table: Any, options: Options, folder: Path, progress: Progress
) -> Explainer:
    progress("Loading the model", 0)
    adapter = file.open()
    training = read_training(table, adapter.signature, options)
    baseline = default_baseline(training.rows, training.weights)
    model, emits, examples = _bind(adapter, training, baseline, options)
    features = examples.features
    training = replace(
        training,
        schema=replace(training.schema, features=features),
        rows=replace(training.rows, features=features),
    )
    baselines = replace(baseline, features=features)
    explainer = Explainer(model, training.schema, Output("regression", "identity"), baselines)
    if options.baseline is not None:
        given = Question(baselines=to_rows(options.baseline, features)).baselines
        explainer.baselines = explainer.acceptable(given or baselines)[0]
    progress("Loading the model", 1)

    scores = _score_all(explainer, training.rows, progress)
    output = answers.describe_output(scores, emits, adapter.signature, training.labels, options)
    explainer.output = output
    predictions = output.predictions(scores)
    rarity = answers.choose_rarity(output, predictions, training.weights, options)
    labels = None if training.labels is None else answers.label_values(training.labels, output)
    method = "shapley" if options.method == "auto" else options.method
    question = Question(method, options.max_error, options.budget)
    if options.method == "auto":
        trial = training.rows[np.linspace(0, len(scores) - 1, 48).astype(int)]
        question = replace(question, method=choose_method(explainer, trial, question))
    slices, watched = (
        read_slices(training.rows, options.slice),
        _watched(output, rarity, predictions),
    )
    measurer = Measurer(explainer, training, scores, rarity, slices, watched, question, progress)
    reference = measurer.measure(labels)

    sample = reference.sample
    influence = np.average(np.abs(sample.attributions).mean(axis=2), axis=0, weights=sample.weights)
    manifest = Manifest(
        name=options.name or file.stem,
        version=str(options.version),
        model=file,
        emits=emits,
        imports=tuple(options.imports),
        schema=training.schema,
        output=output,
        rarity=rarity,
        baselines=tuple(explainer.baselines.to_dicts()),
        method=question.method,
        max_error=question.max_error,
        budget=question.budget,
        watched=watched,
        slices=slices,
        training_rows=table.num_rows,
        influence=dict(zip(training.schema.players, influence.tolist(), strict=True)),
    )
    kept = _rows_to_keep(training.rows, labels) if options.keep_rows else {}
    storage.write(folder, manifest, reference, examples.values, kept)
    return explainer


def _rows_to_keep(rows: Rows, labels: Array | None) -> dict[str, Array]:
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_KEPT_ROWS])
    return {"values": rows.values[chosen]} | ({} if labels is None else {"labels": labels[chosen]})


def _bind(
    adapter: Adapter, training: Training, baseline: Rows, options: Options
) -> tuple[Model, Emits, Rows]:
    """The bound model, what it emits, and example rows whose features say what it can take."""
    random, rows = np.random.default_rng(0), training.rows
    # Each column is drawn apart, so that the bundle holds no real row.
    values = np.column_stack([random.choice(column, _EXAMPLES) for column in rows.values.T])
    examples = rows.with_values(np.where(np.isnan(values), baseline.values, values))
    try:
        emits = adapter.signature.emits
        if emits is None:
            raw = adapter.bind(examples, "value").scores(examples)
            emits = answers.guess_emits(raw, training.labels, options)
        model = adapter.bind(examples, emits)
        model.scores(examples)
    except SkewlightError:
        raise
    except Exception as error:
        raise SkewlightError(_misfit(examples, error)) from error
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
    missing = probing.with_column(examples, column, np.nan)
    takes_missing = probing.tolerates(model.scores, missing)
    if takes_missing and model.network and len(examples.features) > 1:
        # Some activations turn NaN into zero, and with it all that the other features said.
        takes_missing = bool(np.ptp(model.scores(missing)) or not np.ptp(model.scores(examples)))
    unseen = probing.with_column(examples, column, len(feature.categories))
    takes_unseen = not feature.categorical or probing.tolerates(model.scores, unseen)
    return replace(feature, takes_missing=takes_missing, takes_unseen=takes_unseen)


def _score_all(explainer: Explainer, rows: Rows, progress: Progress) -> Array:
    size, parts = max(256, _CELLS_PER_CALL // len(explainer.model.owner)), []
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        try:
            parts.append(explainer.scores(part))
        except Exception as error:
            raise SkewlightError(_misfit(part, error)) from error
        if not np.isfinite(parts[-1]).all():
            raise SkewlightError(
                _not_finite(explainer, part[np.nonzero(~np.isfinite(parts[-1]))[0][:1]])
            )
        progress("Scoring the table", min(1, (start + size) / len(rows)))
    return np.concatenate(parts)


def _not_finite(explainer: Explainer, row: Rows) -> str:
    for j, (name, value) in enumerate(row.to_dicts()[0].items()):
        alone = probing.with_column(explainer.baselines[:1], j, row.values[0, j])
        if not probing.tolerates(explainer.scores, alone):
            return (
                f"The model's output is not a finite number where column {name!r} holds {value!r}."
            )
    return f"The model's output is not a finite number for the row {row.to_dicts()[0]}."


def _watched(output: Output, rarity: Rarity, predictions: Array) -> tuple[int, ...]:
    mass = np.bincount(predictions.argmax(axis=1), minlength=output.width)
    rare = [index for index in rarity.classes if index < output.width and mass[index]]
    ranked = dict.fromkeys([*rare[: MOST_WATCHED // 2], *np.argsort(-mass, kind="stable").tolist()])
    return tuple(sorted(list(ranked)[:MOST_WATCHED]))
