"""Explaining a row on demand: a record with some values changed, or any other."""

from typing import Any

from skewlight.explainers.explainer import Question
from skewlight.schema.base import SkewlightError, quoted
from skewlight.schema.columns import to_rows
from skewlight.schema.seeds import identity_seeds
from skewlight.workers.answers import Asked


def what_if(asked: Asked) -> dict[str, Any]:
    """The body may have `record`, `features`, and `baseline` (rows) or `baseline_record`."""
    bundle, body, manifest = asked.bundle, asked.body, asked.bundle.manifest
    names, features = bundle.schema.names, bundle.schema.features
    for given in body.get("features") or {}, *(body.get("baseline") or ()):
        if unknown := given.keys() - set(names):
            raise SkewlightError(f"The model has no feature {quoted(unknown)}.")
    values, seeds, classes = dict.fromkeys(names), None, None
    if body.get("record"):
        # With the record's own seed and class, what differs from it is due to the changes alone.
        record, values = asked.record(body["record"]), asked.features(body["record"])
        seeds = identity_seeds([record.event_id], [record.item], bundle.digest)
        classes = record.decision if bundle.output.task == "multiclass" else None
    baseline = body.get("baseline")
    if body.get("baseline_record"):
        baseline = [asked.features(body["baseline_record"])]
    baselines = (
        to_rows([dict.fromkeys(names) | own for own in baseline], features) if baseline else None
    )
    rows = to_rows([values | (body.get("features") or {})], features)
    question = Question(
        manifest.method, manifest.max_error, manifest.budget, baselines, classes=classes
    )
    explained = bundle.explainer.explain(rows, question, seeds)
    served = bundle.output.predictions(explained.scores)
    return explained[0] | {
        "model": bundle.name,
        "version": bundle.version,
        "features": rows.to_dicts()[0],
        "prediction": served[0].tolist() if bundle.output.width > 1 else float(served[0, 0]),
        "decision": bundle.output.class_value(int(bundle.output.decisions(served)[0])),
    }
