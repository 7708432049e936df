"""Reading a stretch of one model version's predictions from the ledger, with flat memory.

A sample depends only on the rows, and not on how the ledger has them in parts. So a replay gets
the same diagnosis.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from skewlight.analysis.impact.segments import Segment, SliceSegment
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.segments import segment_column
from skewlight.schema.arrays import Array
from skewlight.store.database import Database
from skewlight.store.ledger import columns, context, parts
from skewlight.store.ledger.parts import MICROSECONDS
from skewlight.store.ledger.reading import Ledger

#: Rows are handled in tables of about this many values, and of at most this many rows.
_VALUES_AT_ONCE = 3_000_000
_ROWS_AT_ONCE = 50_000
_FEWEST_ROWS_AT_ONCE = 4_000
_LAST = 2**62
#: Multiples of this number spread evenly through the 64-bit numbers (Fibonacci hashing).
_GOLDEN_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Position(NamedTuple):
    """A place in the traffic. Rows with the same time are in the order of their serials."""

    microseconds: int
    serial: int

    @staticmethod
    def at(seconds: float) -> "Position":
        """The place just before the rows of this time."""
        return Position(round(seconds * MICROSECONDS), 0)

    @staticmethod
    def after(seconds: float) -> "Position":
        return Position(round(seconds * MICROSECONDS), _LAST)

    @staticmethod
    def of(table: pa.Table, row: int) -> "Position":
        return Position(table["time"][row].value, table["serial"][row].as_py())

    @property
    def seconds(self) -> float:
        return self.microseconds / MICROSECONDS

    def next(self) -> "Position":
        return Position(self.microseconds, self.serial + 1)


BEGINNING = Position(-_LAST, 0)
END = Position(_LAST, 0)


def is_before(table: pa.Table, position: Position) -> Array:
    times = parts.microseconds_of(table["time"])
    is_earlier_serial = table["serial"].to_numpy() < position.serial
    at_same_time = (times == position.microseconds) & is_earlier_serial
    return np.asarray((times < position.microseconds) | at_same_time)


def in_order(table: pa.Table) -> pa.Table:
    order = np.lexsort((table["serial"].to_numpy(), parts.microseconds_of(table["time"])))
    return table if (np.diff(order) == 1).all() else table.take(order)


@dataclass(frozen=True)
class Traffic:
    """A version's predictions up to `last_serial`. A stretch is from `start` to before `stop`."""

    database: Database
    model_id: int
    bundle: Bundle
    last_serial: int
    segment: Segment | SliceSegment | None = None
    after_serial: int = 0

    @staticmethod
    def until_now(database: Database, model_id: int, bundle: Bundle) -> "Traffic":
        with database.read() as transaction:
            last_serial = parts.head(transaction, model_id, "predictions")
        return Traffic(database, model_id, bundle, last_serial)

    @property
    def rows_at_once(self) -> int:
        affordable = _VALUES_AT_ONCE // len(self.bundle.schema.features)
        return int(np.clip(affordable, _FEWEST_ROWS_AT_ONCE, _ROWS_AT_ONCE))

    def parts(self, start: Position, stop: Position) -> list[parts.Part]:
        with self.database.read() as transaction:
            listed = parts.overlapping(
                transaction, [self.model_id], "predictions", *_span(start, stop), self.after_serial
            )
        return [part for part in listed if part.first_serial <= self.last_serial]

    def scan(
        self, start: Position, stop: Position, names: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows in tables of a bounded size. `names` are the columns, by default all."""
        stack: list[pa.Table] = []
        for table in self._each_part(start, stop, names):
            stack.append(table)
            if sum(map(len, stack)) >= self.rows_at_once:
                stacked = context.concat(stack)
                stack = []
                for first in range(0, len(stacked), self.rows_at_once):
                    yield stacked.slice(first, self.rows_at_once)
        if stack:
            yield context.concat(stack)

    def sample(self, start: Position, stop: Position) -> tuple[pa.Table | None, int]:
        """Up to `rows_at_once` rows that spread evenly, in order; and how many there are in all."""
        tables = self.scan(start, stop, self._sampled_columns())
        return _first_rows(tables, _evenly, self.rows_at_once)

    def latest(self, start: Position, stop: Position, count: int) -> pa.Table | None:
        """The last rows of a stretch, in order."""

        def ranks(table: pa.Table) -> Array:
            times = parts.microseconds_of(table["time"])
            return np.lexsort((table["serial"].to_numpy(), times))[::-1]

        # A segment has only some of each part's rows.
        wanted = count * (1 if self.segment is None else 50)
        for part in sorted(self.parts(start, stop), key=lambda part: -part.earliest):
            wanted -= part.rows * (part.latest < stop.seconds)
            if wanted <= 0:
                start = max(start, Position.at(part.earliest))
                break
        return _first_rows(self.scan(start, stop, self._sampled_columns()), ranks, count)[0]

    def within(self, segment: Segment | SliceSegment | None) -> "Traffic":
        return replace(self, segment=segment)

    def _sampled_columns(self) -> list[str]:
        manifest = self.bundle.manifest
        return [
            *columns.feature_columns(manifest.schema.features),
            *columns.prediction_columns(manifest.output),
            *(["decision"] if manifest.output.classes else []),
            *(segment_column(manifest, field) for field in manifest.segments),
        ]

    def _each_part(
        self, start: Position, stop: Position, names: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        ledger = Ledger(self.database)
        manifest = self.bundle.manifest
        if names is not None:
            for_segment = [self.segment.column(manifest)] if self.segment else []
            names = list(dict.fromkeys(["serial", "time", *names, *for_segment]))

        def read(part: parts.Part) -> pa.Table:
            if part.first_serial > self.last_serial:
                return pa.table({"serial": pa.array([], pa.int64())})
            table = ledger.read(part, names)
            is_wanted = is_before(table, stop) & ~is_before(table, start)
            is_wanted &= table["serial"].to_numpy() <= self.last_serial
            if self.segment:
                is_wanted &= self.segment.holds(manifest, table)
            return table if is_wanted.all() else table.filter(is_wanted)

        return ledger.each_row_once(
            self.model_id, "predictions", read, (), *_span(start, stop), self.after_serial
        )


def thinned(table: pa.Table, count: int) -> pa.Table:
    """Up to `count` rows that spread evenly."""
    return table if len(table) <= count else table.take(np.sort(_evenly(table)[:count]))


def _evenly(table: pa.Table) -> Array:
    """An order of the rows whose every beginning spreads evenly over their serials."""
    return np.argsort(table["serial"].to_numpy().astype(np.uint64) * _GOLDEN_MULTIPLIER)


def _span(start: Position, stop: Position) -> tuple[float | None, float | None]:
    """The times for a search of the parts, with a margin for the rounding of floats."""
    since = None if start == BEGINNING else start.seconds - 0.001
    return since, None if stop == END else stop.seconds + 0.001


def _first_rows(
    tables: Iterable[pa.Table], ranks: Callable[[pa.Table], Array], count: int
) -> tuple[pa.Table | None, int]:
    """The first `count` rows by `ranks`, which sorts a table; and the number of all rows."""
    kept = None
    total = 0
    for table in tables:
        total += len(table)
        kept = table if kept is None else context.concat([kept, table])
        if len(kept) > count:
            kept = kept.take(np.sort(ranks(kept)[:count]))
    return kept and in_order(kept), total
