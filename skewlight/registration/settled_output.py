"""A bundle's output: the task and classes, with the model's own decisions and the user's wishes."""

from dataclasses import replace

from skewlight.models.agreement import count_disagreements, decided_classes
from skewlight.models.base import Signature
from skewlight.models.untouched.base import UntouchedModel
from skewlight.registration import decision_rule, output_inference
from skewlight.registration.faithful_reading import ModelReading
from skewlight.registration.options import Options
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import category_key
from skewlight.schema.outputs import Calibrator, Output

#: An outlier detector's `predict`: -1 where its score is below zero, and otherwise 1.
_SIGN = Calibrator(x=(-1e-300, 0.0), y=(-1.0, 1.0))


def settle_output(
    scores: Array,
    reading: ModelReading,
    signature: Signature,
    untouched: UntouchedModel | None,
    options: Options,
) -> tuple[Output, list[str]]:
    """The output, and what the user should know about it. `scores` are the model's as it is."""
    options = _in_model_order(options, signature.classes)
    output = output_inference.describe_output(
        scores, reading.emits, signature, reading.training.labels, options
    )
    notes = []
    if untouched and untouched.detects_outliers:
        if options.task != "regression":
            output = replace(output, calibrator=output.calibrator or _SIGN)
        notes.append(
            "The model is an outlier detector. Explanations are about its decision_function, "
            "which is below 0 for an anomaly. Events hold its predict, -1 or 1; with --task "
            "regression they hold its decision_function."
        )
    own_answers = reading.own_answers
    follows_model = options.threshold is None and not output.calibrator and output.classes
    if untouched and own_answers and reading.scores is not None and follows_model:
        classes = untouched.classes or output.classes
        decided = decided_classes(own_answers.decisions, classes)
        if decided is not None:
            predictions = output.predictions(reading.scores)
            if untouched.kind == "probability" and reading.emits != "class-logit":
                predictions = own_answers.numbers[:, -output.width :]
            if output.task == "binary":
                output = decision_rule.with_own_threshold(output, untouched, predictions, decided)
            if count := count_disagreements(output, predictions, decided):
                notes.append(
                    f"In {count / len(decided):.1%} of the rows the model's own decision does not "
                    "follow from its probabilities. Send `decision` with each event."
                )
    usual = None
    if untouched and untouched.positive in untouched.classes and output.classes:
        usual = output.classes[untouched.classes.index(untouched.positive)]
    if decision_rule.choose_positive(output, options, usual) == 0:
        output = decision_rule.with_first_class_positive(output)
    if options.threshold is not None:
        output = replace(output, threshold=options.threshold, threshold_inclusive=True)
    return output, notes


def _in_model_order(options: Options, model_classes: tuple[str, ...]) -> Options:
    """--classes may rename a model's classes, but never gives one class's name to another."""
    given = [category_key(name) for name in options.classes]
    known = [category_key(name) for name in model_classes]
    moved = any(name in known and known.index(name) != at for at, name in enumerate(given))
    if not moved or len(given) != len(known):
        return options
    if len(known) == 2 and given == known[::-1]:
        positive = options.classes[1] if options.positive is None else options.positive
        return replace(options, classes=model_classes, positive=positive)
    raise SkewlightError(
        f"--classes lists {quoted(options.classes)}, but the model's own order is "
        f"{quoted(model_classes)}. Keep that order, or leave --classes out."
    )
