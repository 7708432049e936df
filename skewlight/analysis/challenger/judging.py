"""The outcome of a contest: its figures, and the list of its swapped decisions."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.analysis.challenger.contest import Contest
from skewlight.analysis.challenger.paired_metrics import PairedMetrics
from skewlight.analysis.challenger.swaps import Swaps
from skewlight.analysis.challenger.wording import notes, summary
from skewlight.analysis.decision_tables import (
    class_values,
    decision_columns,
    identity_columns,
    log_export,
    with_context,
    without_erased,
)
from skewlight.analysis.impact.traffic import BEGINNING
from skewlight.quality.history import QualityHistory
from skewlight.quality.tally import LedgerRows
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store.database import Database


def swapped_decisions(contest: Contest) -> Iterator[pa.Table]:
    """Tables with a row for each decision on which the versions differ, with its context."""
    output = contest.champion.bundle.output
    for pairs in contest.pairs(with_context=True):
        rows = LedgerRows(pairs.table, output)
        is_swapped = Swaps(contest.champion.bundle).add(
            (rows.predictions, rows.decisions), (pairs.predictions, pairs.decisions), rows.labels
        )
        table = pairs.table.filter(is_swapped)
        answers = pairs.decisions[is_swapped], pairs.predictions[is_swapped]
        columns = identity_columns(table) | decision_columns(table, output, "challenger", *answers)
        labels = rows.labels[is_swapped]
        columns["label"] = pa.array(labels, from_pandas=True)
        if output.classes:
            columns["label"] = class_values(output).take(columns["label"].cast(pa.int64()))
        yield without_erased(contest.champion.database, with_context(columns, table))


def judge(contest: Contest) -> dict[str, Any]:
    """The paired differences in quality and the swapped decisions, as JSON holds them."""
    champion = contest.champion.bundle
    history = QualityHistory(contest.champion.database, contest.version, None, champion)
    tallier = history.tallier
    mature_until = history.maturity.until
    trained_until = -math.inf
    if contest.start == BEGINNING and not contest.shadow:
        trained_until = contest.challenger.manifest.trained_until or -math.inf
    metrics = PairedMetrics(champion.output)
    swaps = Swaps(champion)
    counts: Counter[str] = Counter()
    span = [math.inf, -math.inf]
    for pairs in contest.pairs():
        rows = LedgerRows(pairs.table, champion.output)
        labels = np.where(np.isnan(rows.labels), tallier.default_label, rows.labels)
        is_immature = rows.times > mature_until
        is_trained_on = rows.times <= trained_until
        counts.update(
            events=len(labels),
            immature=int((is_immature & ~np.isnan(rows.labels)).sum()),
            trained_on=int(is_trained_on.sum()),
            broken=int(tallier.are_broken(rows.times).sum()),
        )
        labels[is_immature | is_trained_on] = np.nan
        sides = (rows.predictions, rows.decisions), (pairs.predictions, pairs.decisions)
        swaps.add(*sides, labels)
        judged = ~np.isnan(labels)
        first, second = (
            (predictions[judged], decisions[judged]) for predictions, decisions in sides
        )
        metrics.add(first, second, labels[judged])
        span = [min(span[0], rows.times.min()), max(span[1], rows.times.max())]
    if not counts["events"]:
        raise SkewlightError("The two versions have no predictions in common in this period.")
    swap_lines = swaps.lines()
    result = {
        "model": champion.name,
        "champion": champion.version,
        "challenger": contest.challenger.version,
        "basis": "shadow" if contest.shadow else "ledger",
        "from": format_time(span[0]),
        "until": format_time(span[1]),
        "events": counts["events"],
        "labelled": metrics.rows,
        "swapped": sum(line["events"] for line in swap_lines),
        "metrics": metrics.lines(),
        "swaps": swap_lines,
    }
    return result | {"summary": summary(result), "notes": notes(result, counts, trained_until)}


def log_swaps_export(
    database: Database, actor: str, model: str, champion: str, challenger: str
) -> None:
    log_export(database, actor, "the swapped decisions of", f"{model} {champion} and {challenger}")
