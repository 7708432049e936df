"""`skewlight.compare`: a challenger against the champion, as data frames."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skewlight.analysis.challenger.contest import Basis, open_contest
from skewlight.analysis.challenger.judging import judge, log_swaps_export, swapped_decisions
from skewlight.analysis.decision_tables import to_frame
from skewlight.analysis.log_reading import open_log
from skewlight.audit.accounts import system_user
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.times import parse_time
from skewlight.store.database import Database

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class VersionComparison:
    summary: str
    notes: list[str]
    #: By metric: `champion`, `challenger`, their `difference` with `low` and `high`, and `better`.
    metrics: "pd.DataFrame"
    #: A row for each kind of swap, with how often each version was right.
    swaps: "pd.DataFrame"
    #: A row for each swapped decision, if that was asked for.
    decisions: "pd.DataFrame | None"
    #: All that `skewlight compare --json` prints.
    figures: dict[str, Any]


def compare(
    challenger: Bundle | str | PathLike[str],
    db: str | Database = defaults.DATABASE_URL,
    *,
    champion: str | None = None,
    model: str | None = None,
    since: float | str | None = None,
    until: float | str | None = None,
    basis: Basis | None = None,
    decisions: bool = False,
    bundles: str | PathLike[str] | None = None,
) -> VersionComparison:
    """Compare a bundle, or a version in the database, with the champion on the same predictions.

    The options are those of `skewlight compare`; `basis` is its `--from`. With `decisions`, each
    swapped decision is listed, and that is logged as an export.
    """
    import pandas as pd

    since, until = (None if time is None else parse_time(time) for time in (since, until))
    with open_log(db) as database:
        contest = open_contest(
            database,
            Path(challenger) if isinstance(challenger, PathLike) else challenger,
            champion,
            model,
            since,
            until,
            basis,
            None if bundles is None else Path(bundles),
        )
        figures = judge(contest)
        listed = None
        if decisions:
            versions = [figures[key] for key in ("model", "champion", "challenger")]
            log_swaps_export(database, system_user(), *versions)
            listed = to_frame(swapped_decisions(contest))
    metrics = pd.DataFrame(figures["metrics"], [line["metric"] for line in figures["metrics"]])
    return VersionComparison(
        summary=figures["summary"],
        notes=figures["notes"],
        metrics=metrics.drop(columns="metric", errors="ignore"),
        swaps=pd.DataFrame(figures["swaps"]),
        decisions=listed,
        figures=figures,
    )
