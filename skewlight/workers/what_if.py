"""Explaining a row on demand: a record with some values changed, or any other."""

from dataclasses import replace
from typing import Any

from skewlight.consumer.feature_readers import reader_for
from skewlight.schema.base import SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.pictures import data_url
from skewlight.schema.rows import Rows
from skewlight.schema.seeds import identity_seeds
from skewlight.tables.columns import to_rows
from skewlight.workers.questions import Asked


def _rows(given: list[dict[str, Any]], features: tuple[Feature, ...]) -> Rows:
    readers = {feature.name: reader_for(feature) for feature in features}
    safe_rows = [
        {name: reader.from_question(row[name]) for name, reader in readers.items()} for row in given
    ]
    return to_rows(safe_rows, features)


def what_if(asked: Asked) -> dict[str, Any]:
    """The body may have `record`, `features`, and `baseline` (rows) or `baseline_record`."""
    bundle, body = asked.bundle, asked.body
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
        _rows([dict.fromkeys(names) | own for own in baseline], features) if baseline else None
    )
    rows = _rows([values | (body.get("features") or {})], features)
    question = replace(bundle.question, baselines=baselines, classes=classes)
    explained = bundle.explainer.explain(rows, question, seeds)
    served = bundle.output.predictions(explained.scores)
    pictures = {
        f.name: data_url(rows.items(j)[0], f.image) for j, f in enumerate(features) if f.image
    }
    return explained[0] | {
        **({"pictures": pictures} if pictures else {}),
        "model": bundle.name,
        "version": bundle.version,
        "features": rows.to_dicts()[0],
        "prediction": served[0].tolist() if bundle.output.width > 1 else float(served[0, 0]),
        "decision": bundle.output.class_value(int(bundle.output.decisions(served)[0])),
    }
