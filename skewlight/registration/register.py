"""`register`, which makes a bundle from a model and its training table.

The steps are: open the model; read the table as the model's features; check that Skewlight
reproduces the model's answers; settle the output and its rare predictions; choose how to explain;
build the reference; and write the bundle.
"""

import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.bundle import storage
from skewlight.bundle.bundle import Bundle, load
from skewlight.bundle.manifest import Manifest
from skewlight.bundle.reference import Binner, Sample
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.method_choice import choose_method
from skewlight.explainers.methods import METHODS
from skewlight.models.base import Adapter
from skewlight.models.black_box import BlackBoxAdapter
from skewlight.models.files import ModelFile
from skewlight.models.imports import import_modules
from skewlight.models.loading import open_adapter, open_untouched
from skewlight.models.other_class import for_other_class
from skewlight.models.recognition import identify
from skewlight.models.registry import find_format
from skewlight.models.untouched.base import UntouchedModel
from skewlight.registration import output_inference
from skewlight.registration.binding import bind, score_all
from skewlight.registration.faithful_reading import ModelReading, ReadingChooser
from skewlight.registration.group_columns import read_protected, read_segments
from skewlight.registration.media_sample import with_key_tokens
from skewlight.registration.options import Options
from skewlight.registration.reference_builder import Progress, ReferenceBuilder
from skewlight.registration.settled_output import settle_output
from skewlight.registration.slices import read_slices
from skewlight.registration.training import Training
from skewlight.registration.typed_training import TypedTraining, read_typed_training
from skewlight.registration.validation import read_validation
from skewlight.registration.vertex_metadata import read_metadata
from skewlight.registration.wording_file import load_document, read_wording
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import MAX_MAGNITUDE, Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.outputs import Output, Rarity
from skewlight.schema.rows import Rows
from skewlight.tables.media_columns import Sheet, read_sheet

#: The monitor follows the rare classes and then the most predicted, up to this many in all.
MOST_WATCHED = 10
#: --keep-rows keeps a random sample of at most this many rows, which bounds the bundle's size.
MOST_KEPT_ROWS = 100_000
#: The method of explanation is chosen by a trial on this many rows.
_METHOD_TRIAL_ROWS = 48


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
    `training_data` is a table's or a folder's path, a data frame, or arrays.
    `options` are the fields of `Options`.
    """
    settings = Options(**options)
    folder = Path(out)
    storage.require_vacant(folder)
    import_modules(settings.imports)
    with tempfile.TemporaryDirectory() as scratch:
        file = identify(model, Path(scratch))
        explainer = _build(file, read_sheet(training_data), settings, folder, progress)
    bundle = load(folder)
    bundle.adopt(explainer)
    return bundle


def _build(
    file: ModelFile, sheet: Sheet, options: Options, folder: Path, progress: Progress
) -> Explainer:
    """Write the bundle. Returns its explainer, so that the model need not be loaded again."""
    progress("Loading the model", 0)
    metadata = read_metadata(options.metadata)
    wording_document = {} if options.reasons is None else load_document(options.reasons)
    options = replace(options, classes=options.classes or metadata.classes)
    file = replace(file, inputs=metadata.tensors, output=metadata.output, trees=options.trees)
    file, adapter, untouched = _open(file)
    typed = read_typed_training(sheet, adapter.signature, untouched, options, metadata)
    _check_options(file, typed.training, options)
    reading = _read_model(adapter, untouched, typed, options)
    training = reading.training
    progress("Loading the model", 1)

    scores = score_all(reading.explainer, training.rows, progress)
    output, output_notes = settle_output(scores, reading, adapter.signature, untouched, options)
    explainer, scores = _with_output(reading.explainer, scores, output)
    wording = read_wording(wording_document, training.schema, output)
    predictions = output.predictions(scores)
    rarity = output_inference.choose_rarity(output, predictions, training.weights, options)
    if untouched and untouched.detects_outliers:
        rarity = Rarity(low=0, high=MAX_MAGNITUDE, anomalies=True)
    labels = _label_values(training, output)
    validation = None
    if options.validation is not None:
        validation = read_validation(explainer, training.rows, options)
    config = _explain_config(explainer, training.rows, options)
    training = training.with_features(with_key_tokens(explainer, training.rows, config))
    slices = read_slices(training.rows, options.slice)
    segments = read_segments(training.schema, options.segment)
    protected = read_protected(training.schema, options.protected)
    watched = _watched_outputs(output, rarity, predictions)
    builder = ReferenceBuilder(
        explainer, training, scores, rarity, slices, watched, config, progress
    )
    reference = builder.build(labels)

    manifest = Manifest(
        name=options.name or find_format(file.format).default_model_name(file),
        version=str(options.version),
        model=replace(file, black_box=reading.black_box),
        emits=reading.emits,
        imports=tuple(options.imports),
        schema=training.schema,
        output=output,
        rarity=rarity,
        baselines=tuple(explainer.baselines.to_dicts()),
        method=config.method,
        max_error=config.max_error,
        budget=config.budget,
        watched=watched,
        slices=slices,
        segments=segments,
        protected=protected,
        wording=wording,
        trained_until=training.last_time,
        training_rows=sheet.table.num_rows,
        influence=_influence(training.schema, reference.sample),
        label=options.label,
        fixed=tuple(options.fixed),
        early_stopping=untouched.early_stopping if untouched else None,
        notes=(*_reading_notes(reading, untouched), *output_notes, *typed.notes),
    )
    kept_rows = _rows_to_keep(training.rows, labels) if options.keep_rows else {}
    images = _baseline_images(explainer.baselines)
    binned = validation.binned(Binner(training.schema, reference.tracks)) if validation else None
    storage.write(folder, manifest, reference, reading.examples.values, kept_rows, images, binned)
    return explainer


def _read_model(
    adapter: Adapter, untouched: UntouchedModel | None, typed: TypedTraining, options: Options
) -> ModelReading:
    if untouched:
        return ReadingChooser(adapter, untouched, typed, options).choose()
    return ModelReading(*bind(adapter, typed.training, options, adapter.signature.emits))


def _with_output(explainer: Explainer, scores: Array, output: Output) -> tuple[Explainer, Array]:
    """Give the explainer its output. It and the scores are then about the positive class."""
    explainer.output = output
    if not output.positive_first:
        return explainer, scores
    model = for_other_class(explainer.model, output.link)
    # The other class has probability 1 - p, or the opposite logit.
    mirror = 1.0 if output.link == "identity" else 0.0
    return Explainer(model, explainer.schema, output, explainer.baselines), mirror - scores


def _explain_config(explainer: Explainer, rows: Rows, options: Options) -> ExplainConfig:
    if options.method != "auto":
        return ExplainConfig(options.method, options.max_error, options.budget)
    config = ExplainConfig("shapley", options.max_error, options.budget)
    trial_rows = rows[np.linspace(0, len(rows) - 1, _METHOD_TRIAL_ROWS).astype(int)]
    return replace(config, method=choose_method(explainer, trial_rows, config))


def _influence(schema: Schema, sample: Sample) -> dict[str, float]:
    """The mean absolute attribution of each feature or group."""
    sizes = np.abs(sample.attributions).mean(axis=2)
    means = np.average(sizes, axis=0, weights=sample.weights)
    return dict(zip(schema.players, means.tolist(), strict=True))


def _open(file: ModelFile) -> tuple[ModelFile, Adapter, UntouchedModel | None]:
    """The file with its choice of --trees filled in, its adapter, and the untouched model."""
    if file.trees not in (None, "best", "all"):
        raise SkewlightError(f"--trees is best or all, not {file.trees!r}.")
    if file.members:
        members = (_open(replace(member, trees=file.trees))[0] for member in file.members)
        file = replace(file, members=tuple(members))
    if not find_format(file.format).falls_back_to_black_box:
        return file, open_adapter(file), open_untouched(file)
    untouched = open_untouched(file)
    assert untouched
    if untouched.early_stopping:
        file = replace(file, trees=untouched.early_stopping.trees)
    try:
        return file, open_adapter(file), untouched
    except SkewlightError:
        # The library loads it, so it is a kind of model that no adapter can take apart.
        return file, BlackBoxAdapter.of(untouched), untouched


def _reading_notes(reading: ModelReading, untouched: UntouchedModel | None) -> list[str]:
    if untouched is None:
        return [
            "The model is read between tensors that the metadata names, so its answers could not "
            "be compared with a serving signature's."
        ]
    if reading.black_box and not untouched.detects_outliers:
        return [
            "The model is explained as a black box: only its own library gives its answers. "
            "That is slower, and attributions are estimated to within --max-error."
        ]
    return []


def _check_options(file: ModelFile, training: Training, options: Options) -> None:
    schema = training.schema
    if unknown := [name for name in options.fixed if name not in (*schema.names, *schema.players)]:
        raise SkewlightError(f"--fixed: the model has no feature {quoted(unknown)}.")
    if options.method in METHODS and not METHODS[options.method].adds_up:
        raise SkewlightError(
            f"The maps of {options.method} do not add up to the output, so the audit log cannot "
            "rest on them. Ask for them with `explain --method`."
        )
    if schema.media and options.keep_rows:
        raise SkewlightError("--keep-rows is for tabular models; this one takes an image or text.")
    if schema.media and not find_format(file.format).takes_media:
        raise SkewlightError(f"A model of the kind {file.format} cannot take an image or a text.")


def _label_values(training: Training, output: Output) -> Array | None:
    if training.labels is None:
        return None
    try:
        return output_inference.label_values(training.labels, output)
    except SkewlightError:
        if training.labels_guessed:
            # The subfolders of the images are not named after the model's classes.
            return None
        raise


def _baseline_images(baselines: Rows) -> dict[str, bytes]:
    images: dict[str, bytes] = {}
    for column, kind in media_kinds(baselines.features).items():
        images |= kind.files(baselines.items(column))
    return images


def _rows_to_keep(rows: Rows, labels: Array | None) -> dict[str, Array]:
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_KEPT_ROWS])
    arrays = {"values": rows.values[chosen]}
    if labels is not None:
        arrays["labels"] = labels[chosen]
    return arrays


def _watched_outputs(output: Output, rarity: Rarity, predictions: Array) -> tuple[int, ...]:
    """The outputs that the monitor follows. Rare classes take up to half of the places."""
    counts = np.bincount(predictions.argmax(axis=1), minlength=output.width)
    rare = [index for index in rarity.classes if index < output.width and counts[index]]
    most_predicted = np.argsort(-counts, kind="stable").tolist()
    ranked = list(dict.fromkeys(rare[: MOST_WATCHED // 2] + most_predicted))
    return tuple(sorted(ranked[:MOST_WATCHED]))
