"""The questions about a record or a model that workers answer for the web role."""

from typing import Any

from skewlight.analysis.decision.anchors import anchor
from skewlight.analysis.decision.counterfactuals import counterfactuals
from skewlight.analysis.decision.lime import lime
from skewlight.analysis.examples.precedents import similar
from skewlight.analysis.report.builder import report
from skewlight.analysis.space import require_tabular
from skewlight.bundle.bundle import Bundle
from skewlight.store import model_versions
from skewlight.store.catalog import open_bundle
from skewlight.workers.questions import Asked

_ABOUT_A_ROW: dict[str, Any] = {"counterfactuals": counterfactuals, "anchor": anchor, "lime": lime}


def answer(kind: str, asked: Asked) -> Any:
    """The body holds the function's options, and `record` or for a report maybe `versus`."""
    bundle, options = asked.bundle, dict(asked.body)
    require_tabular(bundle)
    if kind == "report":
        if "versus" in options:
            options["versus"] = _other_version(asked, options["versus"])
        return report(bundle, asked.database, **options)
    number = options.pop("record")
    row = [asked.features(number)]
    if kind == "similar":
        itself = asked.record(number).event_id
        return similar(bundle, row, db=asked.database, itself=itself, **options)
    return _ABOUT_A_ROW[kind](bundle, row, **options)


def _other_version(asked: Asked, model_id: int) -> Bundle:
    with asked.database.read() as transaction:
        [model] = model_versions.read(transaction, id=model_id)
    return open_bundle(model, asked.bundle.folder.parent)
