"""The monitor's step that follows each version's ratios of decision rates in the ledger.

It stores its findings. Each model's monitor reads them, and raises or resolves the alerts.
"""

from collections.abc import Mapping
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.audit import export
from skewlight.audit.export import KnownModel
from skewlight.audit.protection import FAIRNESS
from skewlight.drawing.formats import moment, percent
from skewlight.monitors.fairness.ratio_test import RatioState, RatioTest, Violation
from skewlight.monitors.findings import Finding, Rank
from skewlight.quality.fairness.groups import Grouper, StoredGroups, judged_class, ledger_column
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.times import format_time
from skewlight.store import fairness
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database, Transaction
from skewlight.store.ledger import columns, context, location, parts
from skewlight.store.ledger.parts import DAY_SECONDS
from skewlight.store.ledger.reading import Ledger
from skewlight.workers.model_tasks import ModelTasks

#: The limit for each protected column. The one under "" holds for all the others.
Limits = Mapping[str, float]

#: A look comes after every so many serials, so a replay gives the same alerts.
_LOOK_ROWS = 250
_STEP_ROWS = 1_000 * _LOOK_ROWS
#: Predictions this much older than the latest traffic are a backfill, and say nothing about now.
_OLD_SECONDS = DAY_SECONDS


class _ColumnState(msgspec.Struct):
    groups: StoredGroups
    ratios: RatioState
    limit: float


class _State(msgspec.Struct):
    #: The median time of the latest look that was not in the future.
    clock: float | None = None
    by_column: dict[str, _ColumnState] = {}


class Outcome(msgspec.Struct):
    """What holds after the latest look, which came after so many predictions and at this time."""

    findings: list[Finding]
    events: int
    time: float


def limits_of(model: KnownModel, limits: Limits) -> dict[str, float]:
    """The limits that apply to a version, by column. A regression has no decisions to compare."""
    names = model.description.get("protected", ()) if model.description["classes"] else ()
    return {name: limit for name in names if (limit := limits.get(name, limits.get("")))}


def check_limits(database: Database, limits: Limits) -> None:
    """Refuse a limit that nothing would be held to."""
    with database.read() as transaction:
        models = export.known_models(transaction).values()
        is_on = location.is_on(transaction)
    if not (limits and models):
        return
    watched = {name for model in models for name in limits_of(model, limits)}
    if (unknown := limits.keys() - watched - {""}) or not watched:
        column = f"the column {quoted(unknown)}" if unknown else "any column"
        raise SkewlightError(f"--fairness-limit: no classifier has {column} as --protected.")
    if not is_on:
        raise SkewlightError("--fairness-limit needs the ledger. Run with `--ledger on`.")


def read_outcome(transaction: Transaction, model_id: int, limits: Limits) -> Outcome | None:
    """The findings of a column that has lost its limit are left out."""
    stored = fairness.read_outcome(transaction, model_id)
    if stored is None:
        return None
    outcome = msgspec.convert(stored, Outcome)
    outcome.findings = [one for one in outcome.findings if limits.keys() & {"", one.scope}]
    return outcome


class FairnessWatch:
    """Any number may run at once. If two take the same rows, one of them wins."""

    def __init__(self, database: Database, catalog: Catalog, limits: Limits):
        self._database = database
        self._catalog = catalog
        self._limits = limits
        self._tasks = ModelTasks("fairness", database.clock)

    def step(self, final: bool = False) -> bool:
        """Return whether more may be waiting. With `final`, wait for each version's step."""
        if not self._limits:
            return False
        with self._database.read() as transaction:
            known = export.known_models(transaction)
        has_more = False
        for version in self._catalog.versions():
            model = known[version.id]
            if version.stage != "retired" and limits_of(model, self._limits):
                advance = partial(self._advance, model)
                title = f"{model.name} version {model.version}"
                has_more |= advance() if final else self._tasks.run(model.id, title, advance)
        return has_more

    def _advance(self, model: KnownModel) -> bool:
        """Judge the next rows, as far as the first change of the findings."""
        with self._database.read() as transaction:
            start, stored_state = fairness.read_progress(transaction, model.id)
            head = parts.head(transaction, model.id, "predictions")
        end = min(head - head % _LOOK_ROWS, start + _STEP_ROWS)
        if end <= start:
            return False
        watch = _VersionWatch(model, msgspec.convert(stored_state, _State), self._limits)
        table = self._read(model.id, watch.columns, start, end)
        reached = watch.judge(table, start, end, self._database.clock.now()) if table else end
        state = watch.state()
        outcome = Outcome(watch.findings(), reached, state.clock or 0.0)
        with self._database.write() as transaction:
            fairness.advance(
                transaction, model.id, start, reached, *msgspec.to_builtins((state, outcome))
            )
        return True

    def _read(self, model_id: int, wanted: list[str], start: int, end: int) -> pa.Table | None:
        """The rows whose serials are above `start` and at most `end`, in that order."""
        ledger = Ledger(self._database)
        with self._database.read() as transaction:
            later = parts.overlapping(transaction, [model_id], "predictions", after_serial=end)
        tables = [
            table.filter(columns.to_numpy(table["serial"]) <= end)
            for table in ledger.each_row_once(
                model_id,
                "predictions",
                lambda part: ledger.read(part, wanted),
                excluded={part.id for part in later if part.first_serial > end},
                after_serial=start,
            )
        ]
        return context.concat(tables).sort_by("serial") if tables else None


class _VersionWatch:
    def __init__(self, model: KnownModel, state: _State, limits: Limits):
        description = model.description
        self._clock = state.clock
        self._class_name = str(description["classes"][judged_class(description)])
        self._limits = limits_of(model, limits)
        self._groupers = {}
        self._tests = {}
        for name, limit in self._limits.items():
            stored = state.by_column.get(name)
            ratios = stored.ratios if stored else RatioState()
            if stored and stored.limit != limit:
                ratios.violation = None
            self._groupers[name] = Grouper(
                ledger_column(description, name), stored.groups if stored else None
            )
            self._tests[name] = RatioTest(ratios, limit)
        group_columns = [grouper.column for grouper in self._groupers.values()]
        self.columns = ["serial", "time", "decision", *group_columns]

    def judge(self, table: pa.Table, start: int, end: int, now: float) -> int:
        """Return the serial of the look at which the violations changed, or else `end`."""
        times = columns.to_seconds(table["time"])
        is_decided = columns.to_numpy(table["decision"]) == self._class_name
        groups = {name: grouper.segments_of(table) for name, grouper in self._groupers.items()}
        look_ends = np.arange(start, end + 1, _LOOK_ROWS)
        bounds = np.searchsorted(columns.to_numpy(table["serial"]), look_ends, "right")
        before = self._violations()
        for look_end, first, last in zip(look_ends[1:], bounds[:-1], bounds[1:], strict=True):
            rows = np.arange(first, last)
            if self._clock is not None:
                rows = rows[times[rows] >= self._clock - _OLD_SECONDS]
            if not len(rows):
                continue
            if (median_time := float(np.median(times[rows]))) <= now + _OLD_SECONDS:
                self._clock = max(median_time, self._clock or median_time)
            for name, test in self._tests.items():
                test.look(groups[name][rows], is_decided[rows], float(times[rows].min()))
            if self._violations() != before:
                return int(look_end)
        return end

    def state(self) -> _State:
        by_column = {
            name: _ColumnState(self._groupers[name].stored(), test.state(), self._limits[name])
            for name, test in self._tests.items()
        }
        return _State(self._clock, by_column)

    def findings(self) -> list[Finding]:
        return [self._finding(name, violation) for name, violation in self._violations().items()]

    def _violations(self) -> dict[str, Violation]:
        return {name: test.violation for name, test in self._tests.items() if test.violation}

    def _finding(self, column: str, violation: Violation) -> Finding:
        names = self._groupers[column].names
        groups = names[violation.lower_group], names[violation.higher_group]
        lower, higher = (hits / events for events, hits in (violation.lower, violation.higher))
        limit = self._limits[column]
        since = violation.since or 0.0
        summary = (
            f"Since {moment(since)} UTC, the decision is \u201c{self._class_name}\u201d for "
            f"{percent(lower)} of {violation.lower[0]:,} predictions where {column} is "
            f"{groups[0]}, and for {percent(higher)} of {violation.higher[0]:,} where it is "
            f"{groups[1]}. The ratio is {lower / higher:.2f}, below the limit of {limit:g}."
        )
        return Finding(
            FAIRNESS,
            "page",
            Rank.CAUSE,
            summary,
            scope=column,
            since=format_time(since),
            details={"column": column, "groups": groups, "ratio": lower / higher, "limit": limit},
            cause="decay",
        )
