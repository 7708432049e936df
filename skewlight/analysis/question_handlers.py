"""Runs the analysis that a question asks for.

The web role loads no models. It stores a question, and a worker answers it by calling `answer`.
"""

from collections.abc import Callable
from typing import Any

from skewlight.analysis.decision.anchors import anchor
from skewlight.analysis.decision.counterfactuals import counterfactuals
from skewlight.analysis.decision.lime import lime
from skewlight.analysis.examples.precedents import similar
from skewlight.analysis.inputs.space import require_tabular
from skewlight.analysis.reasons.giving import read_stored
from skewlight.analysis.reasons.overrides import find_override
from skewlight.analysis.report.builder import report
from skewlight.bundle.bundle import Bundle
from skewlight.store import model_versions
from skewlight.store.catalog import open_bundle
from skewlight.workers.questions import AskedQuestion

#: The analyses that need only the bundle and one row.
_ROW_ANALYSES: dict[str, Callable[..., object]] = {"anchor": anchor, "lime": lime}


def answer(kind: str, question: AskedQuestion) -> Any:
    """Call the analysis named `kind`, with the question's body as its keyword arguments.

    Two keys of the body are looked up in the store first. `record` is the number of the record
    in question, and a report's `versus` is the id of the model version to compare with.
    """
    bundle = question.bundle
    options = dict(question.body)
    require_tabular(bundle)
    if kind == "report":
        if "versus" in options:
            options["versus"] = _open_other_version(question, options["versus"])
        return report(bundle, question.database, **options)
    record_number = options.pop("record")
    row = [question.features(record_number)]
    if kind == "similar":
        event_id = question.record(record_number).event_id
        return similar(bundle, row, db=question.database, itself=event_id, **options)
    if kind == "counterfactuals":
        return _counterfactuals(question, record_number, row, options)
    return _ROW_ANALYSES[kind](bundle, row, **options)


def _counterfactuals(
    question: AskedQuestion, record_number: int, row: Any, options: dict[str, Any]
) -> dict[str, Any]:
    """Add the record's `override`, and never lead to the decision that was made already."""
    bundle = question.bundle
    stored = read_stored(question.database, record_number)
    override = find_override(stored, bundle.output) if stored else None
    if stored and override and override["changes_decision"]:
        model_decision = str(override["model_decision"])
        is_other_decision = model_decision != bundle.output.classes[stored.record.decision]
        if is_other_decision and str(options.get("to")) in ("None", model_decision):
            return {
                "goal": "any other decision",
                "prediction": override["model_prediction"],
                "decision": override["model_decision"],
                "fixed": [],
                "most_changes": 0,
                "found": [],
                "override": override,
            }
    return vars(counterfactuals(bundle, row, **options)) | {"override": override}


def _open_other_version(question: AskedQuestion, model_id: int) -> Bundle:
    with question.database.read() as transaction:
        [model] = model_versions.read(transaction, id=model_id)
    return open_bundle(model, question.bundle.folder.parent)
