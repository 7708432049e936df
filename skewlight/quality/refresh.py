"""The background step that keeps each version's daily tallies and latest figures up to date."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from skewlight.bundle.bundle import Bundle
from skewlight.quality import constants
from skewlight.quality.cohorts import cohorts, just_after
from skewlight.quality.figures import Judge
from skewlight.quality.history import QualityHistory
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.maturity import observed_delays
from skewlight.quality.packing import pack
from skewlight.quality.tally import Tally
from skewlight.store import model_versions, quality
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.store.ledger import parts
from skewlight.store.model_versions import StoredVersion
from skewlight.workers.model_tasks import ModelTasks

#: A version rests this many times as long as its last refresh took, and at least a few seconds.
_REST_FACTOR = 10
_LEAST_REST_SECONDS = 5
#: Days are stored after this many, so that a first pass over years keeps its progress.
_DAYS_PER_WRITE = 32

#: It is called after each refresh with the history, the version's bundle if that is open, and a
#: value that changes whenever the history does.
Follower = Callable[[QualityHistory, Bundle | None, object], None]


class QualityRefresher:
    """Any number may run at once. Each stores a day with the stamp of what it read."""

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        policy: LabelPolicy,
        follower: Follower | None = None,
    ):
        self._follower = follower
        self._database = database
        self._catalog = catalog
        self._policy = policy
        self._tasks = ModelTasks("quality", database.clock)
        self._due_at: dict[int, float] = {}
        #: What each version's latest figures were made from.
        self._inputs: dict[int, object] = {}

    def step(self) -> bool:
        """Refresh the versions that are due. A slow one goes on in the background."""
        for version in self._versions():
            is_due = self._database.clock.monotonic() >= self._due_at.get(version.id, 0)
            if is_due or self._tasks.is_running(version.id):
                self._run(version)
        return False

    def finish(self) -> bool:
        """Refresh every version now, and wait for that. A failure is logged, and stops nothing."""
        for version in self._versions():
            self._run(version)
            while self._tasks.is_running(version.id):
                self._run(version)
        return False

    def _run(self, version: StoredVersion) -> None:
        title = f"{version.name} version {version.version}"
        self._tasks.run(version.id, title, partial(self._refresh, version))

    def _versions(self) -> list[StoredVersion]:
        """Also those of the catalog's models whose bundles are gone."""
        names = {model.name for model in self._catalog.versions()}
        with self._database.read() as transaction:
            written = parts.heads(transaction, "predictions")
            return [
                version
                for version in model_versions.read(transaction)
                if version.name in names and written.get(version.id)
            ]

    def _refresh(self, version: StoredVersion) -> bool:
        clock = self._database.clock
        started = clock.monotonic()
        bundles = {model.id: model.bundle for model in self._catalog.deployed()}
        history = QualityHistory(self._database, version, self._policy, bundles.get(version.id))
        hour = max(history.live_time, 0) // 3_600
        inputs = hash((tuple(history.stamps().items()), history.span, history.other_delays, hour))
        if inputs != self._inputs.get(version.id) or history.state is None:
            self._store_days(history)
            if history.calibrate_on_live_labels():
                self._store_days(history)
            self._store_state(history)
            self._inputs[version.id] = inputs
        rest = max(_REST_FACTOR * (clock.monotonic() - started), _LEAST_REST_SECONDS)
        if self._follower:
            self._follower(history, bundles.get(version.id), inputs)
        self._due_at[version.id] = clock.monotonic() + rest
        return False

    def _store_days(self, history: QualityHistory) -> None:
        model_id = history.version.id
        stamps = history.stamps()
        with self._database.read() as transaction:
            stored = quality.read_stamps(transaction, model_id)
        if gone := stored.keys() - stamps.keys():
            with self._database.write() as transaction:
                quality.delete_days(transaction, model_id, gone)
        changed = [number for number, stamp in stamps.items() if stored.get(number) != stamp]
        for start in range(0, len(changed), _DAYS_PER_WRITE):
            days = history.tally_days(changed[start : start + _DAYS_PER_WRITE])
            rows = {
                number: quality.StoredDay(stamps[number], pack(day.outline()), pack(day.tally))
                for number, day in days.items()
            }
            with self._database.write() as transaction:
                quality.save_days(transaction, model_id, rows)

    def _store_state(self, history: QualityHistory) -> None:
        delays = observed_delays(history.arrivals())
        state = quality.VersionState(
            yardstick=pack(history.yardstick),
            maturity=self._policy.maturity,
            default_label=self._policy.default_label,
            delays=None if delays is None else pack(delays),
            latest=_latest_lines(history),
        )
        with self._database.write() as transaction:
            quality.save_state(transaction, history.version.id, state)


def _latest_lines(history: QualityHistory) -> list[dict[str, Any]]:
    """The figures of the latest days that are measured, and of the latest days if those are not."""
    judge = Judge(history)
    days = [day.tally for day in history.days.values()]
    measurable = [
        replace(tally, events=round(tally.summary.rows))
        for tally in days
        if tally.summary.rows > len(tally.drawn.serials) or history.is_complete(tally)
        if tally.earliest <= history.maturity.until or history.is_complete(tally)
    ]
    latest: dict[str, list[dict[str, Any]]] = {}
    for since, until in dict.fromkeys([_latest_span(measurable), _latest_span(days)]):
        for cohort in cohorts(history, since=since, until=until):
            figures = judge.figures(cohort)
            if figures.rows or not latest:
                latest[figures.basis] = judge.lines(figures)
    return [line for lines in latest.values() for line in lines if ":" not in line["metric"]]


def _latest_span(days: list[Tally]) -> tuple[float, float]:
    """The start and the end of the last of these days that have enough events together."""
    if not days:
        return math.inf, math.inf
    events = 0
    for tally in reversed(days):
        events += tally.events
        if events >= constants.LATEST_ROWS:
            break
    return tally.earliest, just_after(days[-1].latest)
