"""Retention in the ledger: removing old predictions, with their labels, a few parts at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from skewlight.audit import entries, erasure
from skewlight.audit.holds import Holds
from skewlight.audit.retention_periods import FOREVER, RetentionPeriods
from skewlight.audit.sealing.keys import Keys
from skewlight.schema.arrays import Array
from skewlight.store import ledger_upkeep, model_versions, suppression
from skewlight.store.database import Database, Transaction, WriteConflict
from skewlight.store.ledger import files, parts
from skewlight.store.ledger.columns import distinct_values, to_numpy, to_seconds
from skewlight.store.ledger.parts import DAY_SECONDS, NO_MODEL, Part
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable
from skewlight.store.ledger.rewriting import Rewrite
from skewlight.store.suppression import ExpiredPeriod

#: A part that is partly due is rewritten once its oldest row is overdue by this share of the
#: period, or by a day. Otherwise the file at the boundary would be rewritten every minute.
_OVERDUE_SHARE = 0.01
#: One step removes at most this many parts, and reads at most about this many bytes.
_PARTS_PER_STEP = 200
_BYTES_PER_STEP = 128 << 20


@dataclass(frozen=True)
class _Cutoff:
    """What is due of one version: earlier event times, and predictions up to a serial."""

    time: float
    #: These were stored a whole period ago. They are due even if their times lie in the future.
    serial: int
    #: Only a row from before this time makes it worth rewriting a part.
    overdue_time: float


class _Oldest(NamedTuple):
    """The least time and prediction serial among a part's rows that no hold keeps."""

    time: float
    serial: float


class LedgerRetention:
    def __init__(self, database: Database, periods: RetentionPeriods, keys: Keys | None):
        self._database = database
        self._ledger = Ledger(database)
        self._periods = periods
        self._keys = keys
        #: For the parts that were read and kept, by id. It is valid for `_holds_version`.
        self._oldest: dict[int, _Oldest] = {}
        self._holds_version: object = None
        #: How many predictions have been removed, by the model's name.
        self.removed = Counter[str]()
        #: Why the last step had to leave some rows.
        self.problem: str | None = None

    def step(self, final: bool) -> bool:
        """Remove some of each version's due rows, and return whether more may be due.

        With `final` the run is about to end, so all that is due goes now.
        """
        with self._database.write() as transaction:
            holds = Holds.locked(transaction, self._keys)
            names = model_versions.names_by_id(transaction)
            cutoffs = dict(self._cutoffs(transaction, names, final))
        if holds.version != self._holds_version:
            self._holds_version = holds.version
            self._oldest.clear()
        has_more = False
        failure: Exception | None = None
        for model_id, cutoff in cutoffs.items():
            try:
                if due_parts := self._due_parts(model_id, cutoff):
                    with suppress(WriteConflict):
                        self._remove_rows(due_parts, cutoff, holds, names)
                    has_more = True
            except (LedgerUnavailable, OSError) as error:
                failure = error
        try:
            files.purge(self._database)
        except OSError as error:
            failure = error
        self.problem = f"Retention cannot reach its files. {failure}" if failure else None
        return has_more

    def _cutoffs(
        self, transaction: Transaction, names: dict[int, str], final: bool
    ) -> Iterator[tuple[int, _Cutoff]]:
        now = self._database.clock.now()
        heads = parts.heads(transaction, "predictions")
        periods = {model_id: self._periods.of(names[model_id]) for model_id in heads}
        periods[NO_MODEL] = min(self._periods.distinct())
        for model_id, period in periods.items():
            if period == FOREVER:
                continue
            slack = min(_OVERDUE_SHARE * period, DAY_SECONDS)
            serial = 0
            if model_id != NO_MODEL:
                ledger_upkeep.note_arrivals(transaction, model_id, heads[model_id], slack)
                serial = ledger_upkeep.last_serial_before(transaction, model_id, now - period)
            yield model_id, _Cutoff(now - period, serial, now - period - (0 if final else slack))

    def _due_parts(self, model_id: int, cutoff: _Cutoff) -> list[Part]:
        """The next parts to look at. Labels come before their predictions."""
        kinds: list[parts.Kind] = (
            ["received", "waiting"] if model_id == NO_MODEL else ["labels", "predictions"]
        )
        with self._database.read() as transaction:
            listed = [
                part for kind in kinds for part in parts.overlapping(transaction, [model_id], kind)
            ]
        long_stored = [
            part
            for part in listed
            if part.kind == "predictions" and part.first_serial <= cutoff.serial
        ]

        def is_due(part: Part) -> bool:
            if oldest := self._oldest.get(part.id):
                return oldest.time < cutoff.overdue_time or oldest.serial <= cutoff.serial
            if model_id == NO_MODEL:
                return min(part.earliest, part.stored_at) < cutoff.overdue_time
            return part.earliest < cutoff.overdue_time or any(
                part.earliest <= other.latest and other.earliest <= part.latest
                for other in long_stored
            )

        return [part for part in listed if is_due(part)][:_PARTS_PER_STEP]

    def _remove_rows(
        self, due_parts: list[Part], cutoff: _Cutoff, holds: Holds, names: dict[int, str]
    ) -> None:
        counts = Counter[str]()
        expired: list[ExpiredPeriod] = []
        bytes_read = 0
        with Rewrite(self._database) as rewrite:
            for part in due_parts:
                if bytes_read > _BYTES_PER_STEP:
                    break
                if _is_wholly_due(part, cutoff, holds):
                    rewrite.remove(part)
                    row_count = part.rows
                    times = np.array([part.earliest, part.latest])
                else:
                    bytes_read += part.memory
                    times = self._replace(rewrite, part, cutoff, holds, names)
                    row_count = len(times)
                counts["predictions" if part.kind == "predictions" else "labels"] += row_count
                # A time in the future must not keep the events before it from being taken in.
                past_times = times[times < cutoff.time]
                if part.kind == "predictions" and len(past_times):
                    span = float(past_times.min()), float(past_times.max())
                    expired.append(ExpiredPeriod(part.model_id, *span))
            if counts.total():
                periods = list(suppression.widened({}, expired).values())
                self._commit(rewrite, {"cause": "retention", "expired": periods} | +counts, holds)
        if counts["predictions"]:
            self.removed[names[due_parts[0].model_id]] += counts["predictions"]

    def _replace(
        self, rewrite: Rewrite, part: Part, cutoff: _Cutoff, holds: Holds, names: dict[int, str]
    ) -> Array:
        """Replace a part by the rows that stay, and return the times of the others."""
        table = self._ledger.read_verified(part)
        times = to_seconds(table["time"])
        if part.model_id == NO_MODEL:
            serials = np.full(len(table), np.inf)
            ages_from = self._unmatched_times(part, table, holds, names)
        else:
            serials = to_numpy(table["prediction_serial" if part.kind == "labels" else "serial"])
            is_held = holds.rows_held(table["id"], names[part.model_id], times)
            serials = np.where(is_held, np.inf, serials)
            ages_from = np.where(is_held, np.inf, times)
        is_due = (ages_from < cutoff.time) | (serials <= cutoff.serial)
        if is_due.any():
            rewrite.replace(part, table.filter(~is_due))
        else:
            self._oldest[part.id] = _Oldest(ages_from.min(), serials.min())
        return np.asarray(times[is_due])

    def _unmatched_times(
        self, part: Part, labels: pa.Table, holds: Holds, names: dict[int, str]
    ) -> Array:
        """The times from which labels without a prediction age, as if all had the shortest period.

        A label that names no model is kept for as long as any model's data is.
        """
        shortest = min(self._periods.distinct())
        times = np.minimum(to_seconds(labels["time"]), part.stored_at)
        model_names, name_of_row = distinct_values(labels["model"])
        for index, name in enumerate(model_names):
            rows = np.flatnonzero(name_of_row == index)
            times[rows] += self._periods.longest([name] if name else names.values()) - shortest
            times[rows[holds.rows_held(labels["id"].take(rows), name, None)]] = np.inf
        return np.asarray(times)

    def _commit(self, rewrite: Rewrite, facts: dict[str, Any], holds: Holds) -> None:
        with self._database.write() as transaction:
            if Holds.locked(transaction, self._keys).version != holds.version:
                raise WriteConflict
            facts = facts | rewrite.swap(transaction)
            erasure.remove_records(transaction, [], facts, entries.SYSTEM, "", [], [])


def _is_wholly_due(part: Part, cutoff: _Cutoff, holds: Holds) -> bool:
    """Whether a part can go without being read."""
    return (
        part.model_id != NO_MODEL
        and part.latest < cutoff.time
        and not holds.may_cover(part.model_id, part.earliest, part.latest)
    )
