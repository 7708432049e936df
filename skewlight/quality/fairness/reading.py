"""`read_fairness`, which answers `skewlight fairness`, the API and Python alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.quality.fairness import figures, gaps
from skewlight.quality.fairness.groups import (
    LEFTOVERS,
    MIN_GROUP_EVENTS,
    Grouper,
    judged_class,
    ledger_column,
)
from skewlight.quality.fairness.tallies import UNLABELLED, ClassRows, GroupTallies, RegressionRows
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.store import model_versions, quality
from skewlight.store.database import Database
from skewlight.store.ledger import columns, location, parts
from skewlight.store.ledger.context import stacked
from skewlight.store.ledger.reading import Ledger
from skewlight.store.listings import Selection

#: This joins the names of two columns, and of two of their groups.
BOTH = " & "
#: Each group is compared with at most this many others, the largest.
_MOST_PAIRS = 12
_STACKED_ROWS = 50_000

Line = dict[str, Any]


@dataclass(frozen=True)
class FairnessQuestion:
    """The options of `skewlight fairness`. None leaves a choice open."""

    model: str | None = None
    version: str | None = None
    since: float | None = None
    until: float | None = None
    #: The class whose share is the decision rate.
    decision: str | None = None


def read_fairness(database: Database, question: FairnessQuestion) -> list[Line]:
    """A line for each version and group, and for each combination of two columns' groups."""
    return [
        line
        for model in chosen_models(database, question)
        for line in VersionFairness(database, model, question).lines()
    ]


def chosen_models(database: Database, question: FairnessQuestion) -> list[KnownModel]:
    """The versions with protected columns and with predictions. Retired ones are included."""
    with database.read() as transaction:
        models = [
            model
            for model in export.known_models(transaction).values()
            if question.model in (None, model.name) and question.version in (None, model.version)
        ]
        with_rows = parts.spans(transaction)
        is_on = location.is_on(transaction)
    if not models:
        raise SkewlightError("The database has no such model or version.")
    protected = [model for model in models if model.description.get("protected")]
    if not protected:
        raise SkewlightError(
            "No protected column is registered. Name a feature or a context field with "
            "`skewlight register --protected COL`."
        )
    if not (is_on or with_rows):
        raise SkewlightError("Fairness is measured on the ledger. Run with `--ledger on`.")
    return [model for model in protected if model.id in with_rows]


class VersionFairness:
    """One pass over a version's ledger, of which only tallies are kept."""

    def __init__(self, database: Database, model: KnownModel, question: FairnessQuestion):
        self._model = model
        description = model.description
        with database.read() as transaction:
            self._output = model_versions.output_of(transaction, model.id)
            policy = quality.read_state(transaction, model.id)
            latest = parts.spans(transaction).get(model.id, (0.0, 0.0))[1]
        self._class_index = self._chosen_class(question.decision)
        #: Later rows' labels are left out, since the labels that come first are seldom typical.
        self._mature_until = latest - policy.maturity if policy and policy.maturity else math.inf
        self._default_label = policy.default_label if policy else None
        self._groupers = {
            name: Grouper(ledger_column(description, name)) for name in description["protected"]
        }
        breakdowns = [*combinations(self._groupers, 1), *combinations(self._groupers, 2)]
        self._tallies: dict[tuple[str, ...], GroupTallies] = {
            names: GroupTallies() for names in breakdowns
        }
        selection = Selection(since=question.since, until=question.until)
        self._sample = gaps.read_sample(database, model, self._class_index, selection)
        #: Each record's group in each column, or -1 if its prediction is not in the ledger.
        self._record_groups = {
            name: np.full(len(self._sample.weights), -1) for name in self._groupers
        }
        wanted = ["id", "index", *columns.prediction_columns(self._output), "decision"]
        wanted += [grouper.column for grouper in self._groupers.values()]
        tables = Ledger(database).scan(
            model.id, wanted, question.since, question.until, with_labels=True
        )
        for table in stacked(tables, _STACKED_ROWS):
            self._add(table)

    def lines(self) -> Iterator[Line]:
        """Raises SkewlightError if there are predictions, but none has any protected column."""
        has_events = any(tallies.events for tallies in self._tallies.values())
        if has_events and self.absent_columns() == list(self._groupers):
            raise SkewlightError(
                f"No prediction of {self._model.name} version {self._model.version} has "
                f"{quoted(self._groupers)}. A protected column that is no feature must be a "
                "top-level field of the events' context."
            )
        for names in self._tallies:
            if len(names) == 1 or not set(names) & set(self.absent_columns()):
                yield from self._lines_of(names)

    def absent_columns(self) -> list[str]:
        """The protected columns in which no prediction has a value."""
        return [
            name for name, grouper in self._groupers.items() if len(grouper.names) == len(LEFTOVERS)
        ]

    def _chosen_class(self, decision: str | None) -> int:
        if decision is None:
            return judged_class(self._model.description)
        if not self._output.classes:
            raise SkewlightError(f"{self._model.name} is a regression, so it has no decisions.")
        return self._output.class_index(decision)

    def _add(self, table: pa.Table) -> None:
        rows = self._class_rows(table) if self._output.classes else self._regression_rows(table)
        groups = {name: grouper.segments_of(table) for name, grouper in self._groupers.items()}
        for names, tallies in self._tallies.items():
            tallies.add(rows, [groups[name] for name in names])
        records, their_rows = self._sample.match(table)
        for name, record_groups in self._record_groups.items():
            record_groups[records] = groups[name][their_rows]

    def _class_rows(self, table: pa.Table) -> ClassRows:
        output = self._output
        index = self._class_index
        served = columns.to_served(table, output)
        scores = (
            served[:, index] if output.task == "multiclass" else np.abs(1 - index - served[:, 0])
        )
        names, name_of_row = columns.distinct_values(table["label"])
        default = self._default_label
        unlabelled = UNLABELLED if default is None else int(output.class_index(default) == index)
        outcome_of_name = [
            unlabelled if name is None else int(name == output.classes[index]) for name in names
        ]
        outcomes = np.where(
            self._is_mature(table), np.take(outcome_of_name, name_of_row), UNLABELLED
        )
        return ClassRows.of(scores, columns.to_decisions(table, output) == index, outcomes)

    def _regression_rows(self, table: pa.Table) -> RegressionRows:
        labels = columns.to_numpy(table["label"].cast(pa.float64()))
        if self._default_label is not None:
            labels = np.nan_to_num(labels, nan=float(self._default_label))
        labels = np.where(self._is_mature(table), labels, np.nan)
        return RegressionRows.of(self._output, columns.to_served(table, self._output), labels)

    def _is_mature(self, table: pa.Table) -> Array:
        return columns.to_seconds(table["time"]) <= self._mature_until

    def _lines_of(self, names: tuple[str, ...]) -> Iterator[Line]:
        """The lines of one column, or of two together."""
        tallies = self._tallies[names]
        groupers = [self._groupers[name] for name in names]
        keys = [key for key, events in tallies.events.items() if events >= MIN_GROUP_EVENTS]
        keys.sort(key=lambda key: list(map(Grouper.order, groupers, key)))
        titles = {
            key: BOTH.join(
                grouper.names[index] for grouper, index in zip(groupers, key, strict=True)
            )
            for key in keys
        }
        measured = {key: self._figures(tallies.by_group[key]) for key in keys}
        compared = [key for key in keys if min(key) >= len(LEFTOVERS)]
        largest = sorted(compared, key=tallies.events.__getitem__)[-_MOST_PAIRS:]
        rates = {key: rate for key in compared if (rate := measured[key]["decision_rate"])}
        highest = max(rates, key=lambda key: rates[key].value, default=None)
        for key in keys:
            # A group's ratio to itself is certain, so it has no interval.
            is_highest = key == highest and len(rates) > 1 and rates[key].value > 0
            ratio = None
            if highest and key in rates and key != highest:
                ratio = figures.ratio(rates[key], rates[highest])
            yield {
                "model": self._model.name,
                "version": self._model.version,
                "column": BOTH.join(names),
                "group": titles[key],
                "events": tallies.events[key],
                "decision": self._output.class_value(self._class_index),
                **figures.with_intervals(measured[key] | {"ratio": ratio}),
                **({"ratio": 1.0} if is_highest else {}),
                "ratio_to": titles[highest] if highest and (ratio or is_highest) else None,
                **self._details(tallies.by_group[key]),
                "pairs": [
                    {"group": titles[other]}
                    | figures.with_intervals(figures.compare(measured[key], measured[other]))
                    for other in compared
                    if key in compared and other in largest and other != key
                ],
                **self._gaps(names, key),
                "scale": self._model.description["scale"],
                "withheld_groups": len(tallies.events) - len(keys),
            }

    def _figures(self, tally: Array) -> figures.Figures:
        if self._output.classes:
            return figures.class_figures(tally)
        return figures.regression_figures(self._output, tally)

    def _details(self, tally: Array) -> dict[str, Any]:
        describe = figures.class_details if self._output.classes else figures.regression_details
        return describe(tally)

    def _gaps(self, names: tuple[str, ...], key: tuple[int, ...]) -> dict[str, Any]:
        groups = np.column_stack([self._record_groups[name] for name in names])
        in_ledger = groups[:, 0] >= 0
        # Of two classes, the stored attributions are the positive one's.
        sign = -1 if self._output.task == "binary" and self._class_index == 0 else 1
        return gaps.gap_by_feature(
            self._model.description["players"],
            sign * self._sample.attributions[in_ledger],
            self._sample.weights[in_ledger],
            (groups[in_ledger] == key).all(axis=1),
        )
