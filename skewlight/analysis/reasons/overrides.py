"""Noticing that a decision was not the model's.

A rule may have overridden the prediction, or the server may have answered otherwise than the bundle
does. A record keeps the bundle's scores, so neither case needs the model.
"""

from decimal import Decimal
from typing import Any, Literal, TypedDict

import msgspec
import numpy as np

from skewlight.analysis.wording import class_label
from skewlight.audit import given_reasons
from skewlight.audit.export import StoredRecord
from skewlight.drawing.formats import rounded
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.store.blobs import unpack_rows

#: A server's arithmetic may differ from the bundle's by this much, relative to a regression's size.
_TOLERANCE = 1e-3
#: A probability that is served as 0.9 was hardly rounded to one decimal.
_COARSEST_PROBABILITY_STEP = 0.01


class Override(TypedDict):
    #: `rule`: the decision does not follow from what the model answered.
    #: `prediction`: the served prediction is not the bundle's.
    cause: Literal["rule", "prediction"]
    #: Whether the model's reasons would be those of another decision than the one that was made.
    changes_decision: bool
    model_decision: Any
    model_prediction: float | list[float] | None
    text: str


def override_of(stored: StoredRecord) -> Override | None:
    """What was found when the reasons were given, or else what the record itself shows."""
    try:
        statement = given_reasons.read(stored.entries, "reasons")
        return statement["override"] if statement else find_override(stored)
    except (ValueError, TypeError, LookupError):
        # The record is damaged, and its page must still open to show the broken seal.
        return None


def find_override(stored: StoredRecord, output: Output | None = None) -> Override | None:
    """Compare what was served with the bundle's answer. `output` is the bundle's, if it is open."""
    record = stored.record
    description = stored.model.description
    # An older description does not say whether the server calibrates the scores.
    knows_scale = output is not None or "serving" in description
    output = output or _described_output(description)
    served = unpack_rows([record.prediction], ()).astype(float)
    was_served = not np.isnan(served).any()
    if not (knows_scale or was_served):
        return None
    scores = unpack_rows([record.scores], ()).astype(float)
    expected = output.predictions(scores) if knows_scale else served
    tolerance = _tolerance(stored, output)
    differs = was_served and bool(np.abs(served - expected).max() > tolerance)
    decision = record.decision
    # Stored scores have 32 bits, so a prediction at the very threshold may have gone either way.
    agrees = _could_decide(output, expected, decision, 1e-6 if knows_scale else tolerance)
    if agrees and not differs:
        return None
    follows = was_served and _could_decide(output, served, decision, 1e-6)
    model_decision = output.class_value(int(output.decisions(expected)))
    made = class_label(output.class_value(decision), description)
    models = class_label(model_decision, description)
    if was_served and not follows:
        implied = class_label(output.class_value(int(output.decisions(served))), description)
        text = (
            f"This decision was not the model\u2019s. The served prediction leads to {implied}, "
            f"but the decision was {made}. A rule or a person overrode it."
        )
    elif not agrees:
        text = (
            f"This decision was not the registered model\u2019s. It decides {models} for these "
            f"values, but the decision was {made}."
        )
    else:
        text = "The served prediction is not the registered model\u2019s."
    if differs:
        place = int(np.abs(served - expected).argmax())
        text += (
            f" The server answered {rounded(served[place], 6)}, and the model gives "
            f"{rounded(expected[place], 6)}."
        )
    if differs and record.substituted != "[]":
        text += " The model could not take one of the values, so the baseline\u2019s stood in."
    prediction = expected.tolist() if output.task == "multiclass" else float(expected[0])
    return Override(
        cause="prediction" if follows else "rule",
        changes_decision=not agrees or (was_served and not follows),
        model_decision=model_decision,
        model_prediction=prediction if knows_scale else None,
        text=text,
    )


def _described_output(description: dict[str, Any]) -> Output:
    fields = {key: description[key] for key in ("task", "link", "threshold")}
    fields["classes"] = list(map(str, description["classes"]))
    return msgspec.convert(fields | description.get("serving", {}), Output)


def _could_decide(output: Output, predictions: Array, decision: int, tolerance: float) -> bool:
    """Whether predictions that are within `tolerance` of these give the decision."""
    if output.task == "binary":
        nudge = np.array([tolerance if decision else -tolerance])
    else:
        nudge = tolerance * (np.arange(output.width) == decision)
    return int(output.decisions(predictions + nudge)) == decision


def _tolerance(stored: StoredRecord, output: Output) -> float:
    """Allow for the server's arithmetic, and for the decimals to which it rounded."""
    served = msgspec.json.decode(stored.record.event).get("prediction")
    try:
        numbers = [Decimal(str(number)).normalize() for number in np.ravel(served)]
        step = 10.0 ** min(0, *(int(number.as_tuple().exponent) for number in numbers))
    except (ArithmeticError, TypeError, ValueError):
        return _TOLERANCE
    if output.classes:
        return _TOLERANCE + min(step, _COARSEST_PROBABILITY_STEP) / 2
    return _TOLERANCE * abs(float(numbers[0])) + max(step / 2, 1e-6)
