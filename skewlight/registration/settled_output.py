"""Settling a bundle's output: its task, classes, positive class and threshold.

The user's options come first. Where they are silent, the output reproduces the decisions that the
untouched model makes.
"""

from dataclasses import replace

from skewlight.models.agreement import count_disagreements, decided_classes
from skewlight.models.base import Signature
from skewlight.models.untouched.base import UntouchedModel
from skewlight.registration import decision_rule, output_inference
from skewlight.registration.faithful_reading import ModelReading
from skewlight.registration.options import Options
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import category_key
from skewlight.schema.outputs import Calibrator, Output

#: Turns an outlier detector's score into its `predict`: -1 below zero, and otherwise 1.
_SIGN = Calibrator(x=(-1e-300, 0.0), y=(-1.0, 1.0))


def settle_output(
    scores: Array,
    reading: ModelReading,
    signature: Signature,
    untouched: UntouchedModel | None,
    options: Options,
) -> tuple[Output, list[str]]:
    """The output, and notes about it for the user. `scores` are in the model's order of classes."""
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
    if untouched and output.classes and options.threshold is None and not output.calibrator:
        output, differing_share = _follow_model_decisions(output, reading, untouched)
        if differing_share:
            notes.append(
                f"In {differing_share:.1%} of the rows the model's own decision does not "
                "follow from its probabilities. Send `decision` with each event."
            )
    model_positive = None
    if untouched and untouched.positive in untouched.classes and output.classes:
        model_positive = output.classes[untouched.classes.index(untouched.positive)]
    if decision_rule.choose_positive(output, options, model_positive) == 0:
        output = decision_rule.with_first_class_positive(output)
    if options.threshold is not None:
        output = replace(output, threshold=options.threshold, threshold_inclusive=True)
    return output, notes


def _follow_model_decisions(
    output: Output, reading: ModelReading, untouched: UntouchedModel
) -> tuple[Output, float]:
    """The output with the model's threshold, and the share of decisions that still differ."""
    answers = reading.untouched_answers
    if answers is None or reading.scores is None:
        return output, 0
    decided = decided_classes(answers.decisions, untouched.classes or output.classes)
    if decided is None:
        return output, 0
    if untouched.kind == "probability" and reading.emits != "class-logit":
        predictions = answers.numbers[:, -output.width :]
    else:
        predictions = output.predictions(reading.scores)
    if output.task == "binary":
        output = decision_rule.with_model_threshold(output, untouched, predictions, decided)
    return output, count_disagreements(output, predictions, decided) / len(decided)


def _in_model_order(options: Options, model_classes: tuple[str, ...]) -> Options:
    """--classes may rename a model's classes, but never gives one class's name to another."""
    listed = [category_key(name) for name in options.classes]
    known = [category_key(name) for name in model_classes]
    is_reordered = any(
        name in known and known.index(name) != index for index, name in enumerate(listed)
    )
    if not is_reordered or len(listed) != len(known):
        return options
    if len(known) == 2 and listed == known[::-1]:
        # Two classes in the other order are a way to say which one is positive.
        positive = options.classes[1] if options.positive is None else options.positive
        return replace(options, classes=model_classes, positive=positive)
    raise SkewlightError(
        f"--classes lists {quoted(options.classes)}, but the model's own order is "
        f"{quoted(model_classes)}. Keep that order, or leave --classes out."
    )
