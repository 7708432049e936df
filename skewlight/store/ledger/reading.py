"""Reading the ledger with flat memory, while other processes fold and erase."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import Output
from skewlight.store import model_versions
from skewlight.store.database import Database, Transaction, WriteConflict
from skewlight.store.ledger import context, current_labels, files, id_filters, parts
from skewlight.store.ledger.columns import TIME, to_seconds
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.ledger.labels import label_type
from skewlight.store.ledger.parts import MICROSECONDS, Kind, Part

#: With more ids than this, nearly every filter says yes to one of them.
_MOST_FILTERED_IDS = 2_000
#: A scan keeps this much of the labels that it has read, since its next part may need them too.
_LABEL_CACHE_BYTES = 64 << 20

#: Says which values of a column are wanted.
Condition = Callable[[pa.ChunkedArray], pa.ChunkedArray]


class PartGone(WriteConflict):
    """The part was rewritten after it had been listed. Its rows are now in other parts."""


class LedgerUnavailable(SkewlightError):
    """A file of the ledger cannot be read: its store is away, or the file is damaged."""


class Ledger:
    """It keeps no transaction open between two parts, so a slow reader holds nobody up."""

    def __init__(self, database: Database):
        self._database = database

    def scan(
        self,
        model_id: int,
        columns: Sequence[str] | None = None,
        since: float | None = None,
        until: float | None = None,
        after_serial: int = 0,
        with_labels: bool = False,
    ) -> Iterator[pa.Table]:
        """Yield a version's predictions from `since` to just before `until`, a part at a time.

        Each prediction that was there at the start comes exactly once, roughly in order of time.
        `serial` and `time` are always among the columns. A column that a part lacks is null.
        `with_labels` adds `label` and `label_time`.
        """
        wanted = None if columns is None else list(dict.fromkeys(["serial", "time", *columns]))
        labels = _LabelReader(self, self._database, model_id) if with_labels else None
        for table in self.each_row_once(
            model_id,
            "predictions",
            lambda part: _within(self.read(part, wanted), part, since, until),
            since=since,
            until=until,
            after_serial=after_serial,
        ):
            yield labels.added_to(table) if labels else table

    def find(self, event_ids: Collection[str], with_labels: bool = False) -> dict[int, pa.Table]:
        """The predictions with these ids, by the id of their model version."""
        tables_by_model = defaultdict(list)
        for model_id, table in self.with_ids(pa.array(list(event_ids), pa.string()), "predictions"):
            tables_by_model[model_id].append(table)
        return self._gathered(tables_by_model, with_labels)

    def with_ids(
        self, ids: pa.Array, kind: Kind, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        """Yield each version's id with its rows that have one of a few ids."""
        with self._database.read() as transaction:
            model_ids = list(parts.heads(transaction, kind))
            excluded = parts_without(transaction, ids)

        def read(part: Part) -> pa.Table:
            return self.read_where(part, "id", lambda column: pc.is_in(column, ids), columns)

        for model_id in model_ids:
            for table in self.each_row_once(model_id, kind, read, excluded):
                yield model_id, table

    def day_revisions(self, model_id: int) -> dict[int, str]:
        """For each day with predictions, a token that changes when they or their labels do.

        Days may share a file. So scan neighbouring days that have changed in one call.
        """
        with self._database.read() as transaction:
            prediction_parts = parts.overlapping(transaction, [model_id], "predictions")
            label_parts = parts.overlapping(transaction, [model_id], "labels")
        part_ids_by_day: dict[int, list[int]] = defaultdict(list)
        for part in [*prediction_parts, *label_parts]:
            for day in part.days.tolist():
                if part.kind == "predictions" or day in part_ids_by_day:
                    part_ids_by_day[day].append(part.id)
        return {
            day: hashlib.sha256(repr(sorted(part_ids)).encode()).hexdigest()[:16]
            for day, part_ids in sorted(part_ids_by_day.items())
        }

    def each_row_once(
        self,
        model_id: int,
        kind: Kind,
        read: Callable[[Part], pa.Table],
        excluded: Collection[int] = (),
        since: float | None = None,
        until: float | None = None,
        after_serial: int = 0,
    ) -> Iterator[pa.Table]:
        """Yield what `read` takes from each part, except from those whose ids are `excluded`.

        If a part is rewritten meanwhile, the new parts are read too, less the rows already seen.
        """
        with self._database.read() as transaction:
            unseen = _SerialSet(after_serial, parts.head(transaction, model_id, kind))
        done = set(excluded)
        while True:
            with self._database.read() as transaction:
                listed = parts.overlapping(
                    transaction, [model_id], kind, since, until, after_serial
                )
            try:
                for part in listed:
                    if part.id not in done and part.first_serial <= unseen.last:
                        table = unseen.take_from(read(part))
                        done.add(part.id)
                        if len(table):
                            yield table
            except PartGone:
                continue
            return

    def read(self, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
        """A part's rows. Raises PartGone if it has been rewritten."""
        if not part.is_file:
            return _with_columns(self._read_batch(part, columns), columns)
        return _with_columns(self._read_file(part, lambda file: _read(file, columns)), columns)

    def read_verified(self, part: Part) -> pa.Table:
        """Also check a file's digest. Whatever seals these rows anew must read them this way."""
        if not part.is_file:
            return self.read(part)

        def read(file: pa.NativeFile) -> pa.Table:
            content = file.read_buffer()
            if hashlib.sha256(content).hexdigest() != part.digest:
                raise files.FileChanged("It has been changed since it was sealed.")
            return _read(pa.BufferReader(content), None)

        return self._read_file(part, read)

    def read_where(
        self, part: Part, column: str, condition: Condition, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """A part's rows that meet a condition on one column. It decodes little else."""

        def read(file: pa.NativeFile) -> pa.Table:
            reader = pq.ParquetFile(file)
            groups = range(reader.num_row_groups if column in reader.schema_arrow.names else 0)
            masks = [condition(reader.read_row_group(group, [column])[0]) for group in groups]
            tables = [
                reader.read_row_group(group, columns).filter(mask)
                for group, mask in enumerate(masks)
                if pc.any(mask).as_py()
            ]
            return pa.concat_tables(tables) if tables else _NO_ROWS

        if part.is_file:
            return self._read_file(part, read)
        tested = self._read_batch(part, ["serial", column])
        if column not in tested.column_names or not pc.any(condition(tested[column])).as_py():
            return _NO_ROWS
        table = self._read_batch(part, columns).filter(condition(tested[column]))
        # A file gives its columns in the order in which they were asked for.
        names = dict.fromkeys([*(columns or ()), *table.column_names])
        return table.select([name for name in names if name in table.column_names])

    def _read_batch(self, part: Part, columns: Sequence[str] | None) -> pa.Table:
        with self._database.read() as transaction:
            table = parts.read_batch(transaction, part.id, columns and ["serial", *columns])
            if table is None and parts.exists(transaction, part.id):
                raise LedgerUnavailable(f"The ledger's batch {part.id} is not in the database.")
        if table is None:
            raise PartGone
        return table

    def _read_file(self, part: Part, read: Callable[[pa.NativeFile], pa.Table]) -> pa.Table:
        name = str(part.name)
        with self._database.read() as transaction:
            file_location = files.location_of(transaction, name)
        try:
            if file_location is None:
                raise FileNotFoundError("It is not in the register of files.")
            with open_store(self._database, file_location).open(name) as file:
                return read(file)
        except (OSError, pa.ArrowInvalid) as error:
            with self._database.read() as transaction:
                if not parts.exists(transaction, part.id):
                    raise PartGone from None
            raise LedgerUnavailable(f"Cannot read the ledger's file {name}. {error}") from error

    def _gathered(
        self, tables_by_model: dict[int, list[pa.Table]], with_labels: bool
    ) -> dict[int, pa.Table]:
        gathered = {}
        for model_id, tables in tables_by_model.items():
            if tables:
                table = context.concat(tables).sort_by("serial")
                labels = _LabelReader(self, self._database, model_id)
                gathered[model_id] = labels.added_to(table) if with_labels else table
        return gathered


_NO_ROWS = pa.table({"serial": pa.array([], pa.int64())})


def parts_without(transaction: Transaction, ids: pa.Array | pa.ChunkedArray) -> set[int]:
    """The ids of parts that need not be read in a search for these ids."""
    return id_filters.parts_without(transaction, ids) if len(ids) <= _MOST_FILTERED_IDS else set()


def _read(file: pa.NativeFile, columns: Sequence[str] | None) -> pa.Table:
    return pq.ParquetFile(file, pre_buffer=True).read(columns and ["serial", *columns])


def _with_columns(table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    if columns is None:
        return table
    present = set(table.column_names)
    return pa.table(
        {name: table[name] if name in present else pa.nulls(len(table)) for name in columns}
    )


def _within(table: pa.Table, part: Part, since: float | None, until: float | None) -> pa.Table:
    if since is not None and part.earliest < since:
        table = table.filter(to_seconds(table["time"]) >= since)
    if until is not None and part.latest >= until:
        table = table.filter(to_seconds(table["time"]) < until)
    return table


class _SerialSet:
    """The serials above `after` and up to `last` that a scan has not yet yielded, as bits."""

    def __init__(self, after: int, last: int):
        self._first = after + 1
        self.last = last
        self._seen_bits = np.zeros(max(last - after, 0) // 8 + 1, np.uint8)

    def take_from(self, table: pa.Table) -> pa.Table:
        """Return the rows whose serials are in the set, and remove those from it."""
        serials = table["serial"].to_numpy()
        is_new = (serials >= self._first) & (serials <= self.last)
        offsets = serials[is_new] - self._first
        if not len(offsets):
            return table[:0]
        window = slice(offsets.min() // 8, offsets.max() // 8 + 1)
        offsets -= 8 * window.start
        is_seen = np.unpackbits(self._seen_bits[window])
        is_new[is_new] = is_seen[offsets] == 0
        is_seen[offsets] = 1
        self._seen_bits[window] = np.packbits(is_seen)
        return table if is_new.all() else table.filter(is_new)


class _LabelReader:
    """Adds the current labels to one version's predictions."""

    def __init__(self, ledger: Ledger, database: Database, model_id: int):
        self._ledger = ledger
        self._database = database
        self._model_id = model_id
        self._cache: LRUCache[int, pa.Table] = LRUCache(
            _LABEL_CACHE_BYTES, getsizeof=lambda table: min(table.nbytes, _LABEL_CACHE_BYTES)
        )

    def added_to(self, predictions: pa.Table) -> pa.Table:
        serials = predictions["serial"].to_numpy()
        times = parts.microseconds_of(predictions["time"])
        labels = current_labels.for_predictions(self._stored_rows(serials, times), serials)
        for name in labels.column_names:
            predictions = predictions.append_column(name, labels[name])
        return predictions

    def _stored_rows(self, serials: Array, times: Array) -> pa.Table:
        """`times` are in microseconds."""
        span = (times.min() / MICROSECONDS, times.max() / MICROSECONDS)
        is_one_day = span[0] // parts.DAY_SECONDS == span[1] // parts.DAY_SECONDS
        times = times[:1] if is_one_day else times
        days = pc.unique(times // (parts.DAY_SECONDS * MICROSECONDS)).to_numpy()
        while True:
            with self._database.read() as transaction:
                listed = parts.overlapping(transaction, [self._model_id], "labels", *span)
                if not listed:
                    return _no_labels(model_versions.output_of(transaction, self._model_id))
            on_same_days = [part for part in listed if np.isin(part.days, days).any()] or listed[:1]
            try:
                return pa.concat_tables(self._read(part, serials) for part in on_same_days)
            except PartGone:
                continue

    def _read(self, part: Part, serials: Array) -> pa.Table:
        if part.id not in self._cache:
            self._cache[part.id] = self._ledger.read(part, current_labels.COLUMNS)
        labels = self._cache[part.id]
        labelled_serials = labels["prediction_serial"].to_numpy()
        is_wanted = (labelled_serials >= serials.min()) & (labelled_serials <= serials.max())
        return labels if is_wanted.all() else labels.filter(is_wanted)


def _no_labels(output: Output) -> pa.Table:
    types = pa.int64(), pa.int64(), label_type(output), TIME
    return pa.schema(zip(current_labels.COLUMNS, types, strict=True)).empty_table()
