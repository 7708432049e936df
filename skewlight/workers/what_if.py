"""The what-if question: explaining a record with some values changed, or a made-up row."""

from dataclasses import replace
from typing import Any

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.feature_readers import reader_for
from skewlight.explainers.explanations import Explanations
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import Feature
from skewlight.schema.pictures import data_url
from skewlight.schema.rows import Rows
from skewlight.schema.seeds import identity_seeds
from skewlight.tables.columns import to_rows
from skewlight.workers.questions import AskedQuestion


def _to_model_rows(rows: list[dict[str, Any]], features: tuple[Feature, ...]) -> Rows:
    """Convert values that came with a question. Each feature's reader checks its own."""
    readers = {feature.name: reader_for(feature) for feature in features}
    safe_rows = [
        {name: reader.from_question(row[name]) for name, reader in readers.items()} for row in rows
    ]
    return to_rows(safe_rows, features)


def what_if(asked: AskedQuestion) -> dict[str, Any]:
    """Explain one row, and return the explanation with the row's prediction and decision.

    The question's body may have:

    - `record`: the number of the record to start from. Without it, all values start as missing.
    - `features`: the values to change.
    - `baseline` (a list of rows) or `baseline_record` (a number): what to contrast the row with.
    """
    bundle = asked.bundle
    body = asked.body
    changes = body.get("features") or {}
    for row in [changes, *(body.get("baseline") or ())]:
        if unknown := row.keys() - set(bundle.schema.names):
            raise SkewlightError(f"The model has no feature {quoted(unknown)}.")
    values = dict.fromkeys(bundle.schema.names)
    seeds = None
    explained_class = None
    if body.get("record"):
        record = asked.record(body["record"])
        values = asked.features(body["record"])
        # With the record's own seed and class, any difference is caused by the changes alone.
        seeds = identity_seeds([record.event_id], [record.item], bundle.digest)
        if bundle.output.task == "multiclass":
            explained_class = record.decision
    config = replace(bundle.explain_config, baselines=_baselines(asked), classes=explained_class)
    rows = _to_model_rows([values | changes], bundle.schema.features)
    return _describe(bundle, rows, bundle.explainer.explain(rows, config, seeds))


def _baselines(asked: AskedQuestion) -> Rows | None:
    """Return the baselines that the question names, or None for the bundle's own."""
    schema = asked.bundle.schema
    baseline_rows = asked.body.get("baseline")
    if asked.body.get("baseline_record"):
        baseline_rows = [asked.features(asked.body["baseline_record"])]
    if not baseline_rows:
        return None
    all_missing = dict.fromkeys(schema.names)
    return _to_model_rows([all_missing | row for row in baseline_rows], schema.features)


def _describe(bundle: Bundle, rows: Rows, explained: Explanations) -> dict[str, Any]:
    predictions = bundle.output.predictions(explained.scores)
    pictures = {
        feature.name: data_url(rows.items(column)[0], feature.image)
        for column, feature in enumerate(bundle.schema.features)
        if feature.image
    }
    answer = dict(explained[0])
    if pictures:
        answer["pictures"] = pictures
    has_several_outputs = bundle.output.width > 1
    return answer | {
        "model": bundle.name,
        "version": bundle.version,
        "features": rows.to_dicts()[0],
        "prediction": predictions[0].tolist() if has_several_outputs else float(predictions[0, 0]),
        "decision": bundle.output.class_value(int(bundle.output.decisions(predictions)[0])),
    }
