"""What a model report holds. The fields' names and order are those of `report --json`."""

from dataclasses import dataclass
from typing import Any

import msgspec

from skewlight.analysis.model.comparison import Comparison
from skewlight.analysis.model.effects import Effect, Interactions
from skewlight.analysis.model.influence import (
    CategoryInfluence,
    ErrorRange,
    FeatureInfluence,
    GroupInfluence,
)
from skewlight.analysis.model.permutation_importance import Importance
from skewlight.analysis.model.warnings import ModelWarning
from skewlight.analysis.report.page import report_file
from skewlight.schema.arrays import Value
from skewlight.stats.intervals import Interval


@dataclass(frozen=True)
class ReportScope:
    """Which rows a report is about."""

    #: "table", "events" or "audit log".
    source: str
    where: list[str]
    #: The number of rows in scope.
    rows: int
    #: The size of the sample of those rows that the figures rest on.
    explained: int
    #: The sum of the weights of the rows in scope.
    stand_for: float
    #: The number of explained rows that have a label.
    labelled: int
    since: str | None
    until: str | None
    #: Whether decisions are those that were "served", or were "recomputed". None for a regression.
    decisions: str | None = None
    #: The share of served decisions that differ from the bundle's for the same features.
    served_differently: float | None = None


@dataclass(frozen=True)
class ModelReport:
    """What a model does on some rows. Every mean is weighted, and every interval is of 95%."""

    model: str
    version: str
    bundle_digest: str
    task: str
    scale: str
    method: str
    #: One row as a mapping, or a list of such rows.
    baseline: Any
    #: The class that curves, interactions and outcomes follow.
    followed_class: Value
    #: The class that attributions explain. None for each row's predicted class, or a regression.
    explained_class: Value
    scope: ReportScope
    influence: dict[str, float]
    warnings: list[ModelWarning]
    outcomes: dict[str, Interval]
    features: list[FeatureInfluence]
    categories: dict[str, list[CategoryInfluence]]
    groups: list[GroupInfluence]
    error_by_attribution: dict[str, list[ErrorRange]]
    permutation_importance: Importance
    effects: list[Effect]
    interactions: Interactions
    slices: Comparison | None
    versions: Comparison | None

    def to_dict(self) -> dict[str, Any]:
        """The report as `report --json` prints it, with None for what cannot be estimated."""
        return msgspec.json.decode(msgspec.json.encode(self))

    def to_html(self) -> str:
        """One page that needs no other file, no script and no network."""
        return report_file(self.to_dict())
