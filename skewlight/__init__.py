"""Skewlight watches a deployed model through its explanations.

`register` makes a bundle, `load(...).explain` explains rows, and `Publisher` sends a server's
predictions to the monitor. `connect` gives what the monitor has stored as data frames. `report`,
`counterfactuals`, `anchor`, `lime`, `similar` and `summarise` lead from a decision to its cause.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skewlight.analysis.challenger.frames import compare
    from skewlight.analysis.decision.anchors import anchor
    from skewlight.analysis.decision.counterfactuals import counterfactuals
    from skewlight.analysis.decision.lime import lime
    from skewlight.analysis.examples.precedents import similar
    from skewlight.analysis.examples.queue_summary import summarise
    from skewlight.analysis.impact.frame import impact
    from skewlight.analysis.notebook.connection import connect
    from skewlight.analysis.report.builder import report
    from skewlight.bundle.bundle import Bundle, load
    from skewlight.consumer.publisher import Publisher
    from skewlight.explainers.explanations import Explanations
    from skewlight.registration.register import register
    from skewlight.schema.errors import SkewlightError
    from skewlight.schema.outputs import Calibrator

__all__ = [
    "Bundle",
    "Calibrator",
    "Explanations",
    "Publisher",
    "SkewlightError",
    "anchor",
    "compare",
    "connect",
    "counterfactuals",
    "impact",
    "lime",
    "load",
    "register",
    "report",
    "similar",
    "summarise",
]

# Imported on first use, so that the command line and a model server start quickly.
_HOMES = {
    "anchor": "analysis.decision.anchors",
    "compare": "analysis.challenger.frames",
    "connect": "analysis.notebook.connection",
    "counterfactuals": "analysis.decision.counterfactuals",
    "impact": "analysis.impact.frame",
    "lime": "analysis.decision.lime",
    "report": "analysis.report.builder",
    "similar": "analysis.examples.precedents",
    "summarise": "analysis.examples.queue_summary",
    "Bundle": "bundle.bundle",
    "Calibrator": "schema.outputs",
    "Explanations": "explainers.explanations",
    "Publisher": "consumer.publisher",
    "SkewlightError": "schema.errors",
    "load": "bundle.bundle",
    "register": "registration.register",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skewlight' has no attribute {name!r}")
    return getattr(importlib.import_module(f"skewlight.{_HOMES[name]}"), name)
