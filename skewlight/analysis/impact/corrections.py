"""A repair from the user's own table: `id`, and the right values of some features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.analysis.impact.repair import Repaired
from skewlight.analysis.impact.traffic import BEGINNING, END, Position, Traffic
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.table_cells import Problems, read_ids, read_indexes
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.rows import Rows
from skewlight.store.ledger import columns
from skewlight.tables.columns import to_rows
from skewlight.tables.reading import find_column, loose_name, read_table
from skewlight.tables.time_columns import to_times


class Corrections:
    """The table may also have `time` and `index`, to tell predictions with the same id apart."""

    def __init__(self, source: Any, bundle: Bundle):
        table = read_table(source)
        self._features = bundle.schema.features
        present = set(map(loose_name, table.column_names))
        self.columns = tuple(
            column
            for column, feature in enumerate(self._features)
            if loose_name(feature.name) in present - {"id"} and not feature.is_media
        )
        ids = _read(read_ids, table, find_column(table, "id", "the predictions to correct"))
        if not self.columns:
            raise SkewlightError(
                f"The corrected table has none of the model's features. Its columns are "
                f"{quoted(table.column_names)}, and the features are {quoted(bundle.schema.names)}."
            )
        if not len(table):
            raise SkewlightError("The corrected table has no rows.")
        self._rows = to_rows(table, tuple(self._features[column] for column in self.columns))
        key_columns = {"id": ids}
        feature_names = set(map(loose_name, bundle.schema.names))
        if "time" in present - feature_names:
            times = to_times(table, find_column(table, "time", "the predictions' times"))
            key_columns["time"] = columns.from_seconds(times)
        if "index" in present - feature_names:
            name = find_column(table, "index", "the places in a request")
            key_columns["index"] = _read(read_indexes, table, name)
        self._key_names = list(key_columns)
        self._keys = self._keys_of(pa.table(key_columns)).combine_chunks()
        self._place_of_key = _PlaceFinder(self._keys)
        self._refuse_repeats()
        #: For each row of the table, the serial of the prediction that it corrects, or 0.
        self._serials = np.zeros(len(self._keys), np.int64)

    @property
    def unmatched(self) -> int:
        return int(np.count_nonzero(self._serials == 0))

    def match(self, traffic: Traffic, start: Position, stop: Position) -> tuple[Position, Position]:
        """Find each row's prediction, in the alert's period first. Return where they all lie."""
        first = END
        last = BEGINNING
        for stretch in (start, stop), (stop, END), (BEGINNING, start):
            is_open = self._serials == 0
            if not is_open.any():
                break
            for table in traffic.scan(*stretch, self._key_names):
                places = self._place_of_key(self._keys_of(table))
                rows = np.flatnonzero((places >= 0) & is_open[places])
                self._claim(places[rows], table["serial"].to_numpy()[rows])
                if len(rows):
                    times = columns.to_seconds(table["time"])[rows]
                    first = min(first, Position.at(times.min()))
                    last = max(last, Position.after(times.max()))
        if first == END:
            raise SkewlightError(
                "None of the corrected table's ids, such as "
                f"{self._shown(0)}, is among this version's predictions in the ledger."
            )
        self._by_serial = np.argsort(self._serials)
        return first, last

    def apply(self, table: pa.Table) -> Repaired:
        serials = table["serial"].to_numpy()
        places = np.searchsorted(self._serials, serials, sorter=self._by_serial)
        places = self._by_serial[np.minimum(places, len(self._serials) - 1)]
        indexes = np.flatnonzero(self._serials[places] == serials)
        faulty = columns.to_rows(table.take(indexes), self._features)
        corrected = self._rows[places[indexes]]
        values = faulty.values.copy()
        values[:, self.columns] = corrected.values
        unseen = {key: names for key, names in faulty.unseen.items() if key not in self.columns}
        unseen |= {self.columns[place]: names for place, names in corrected.unseen.items()}
        sound = Rows(self._features, values, unseen, faulty.media)
        return Repaired(indexes, np.ones(len(indexes)), faulty, sound)

    def _keys_of(self, table: pa.Table) -> pa.ChunkedArray:
        texts = [table[name].cast(pa.string()) for name in self._key_names]
        return pc.binary_join_element_wise(*texts, "\n", null_handling="replace")

    def _shown(self, place: int) -> str:
        return repr(self._keys[place].as_py().rsplit("\n", len(self._key_names) - 1)[0])

    def _refuse_repeats(self) -> None:
        """A row may stand twice, but not with other values."""
        firsts = self._place_of_key(self._keys)
        values = self._rows.values
        differs = ~np.isclose(values, values[firsts], 0, 0, equal_nan=True).all(axis=1)
        if differs.any():
            raise SkewlightError(
                f"The corrected table has the id {self._shown(int(differs.argmax()))} twice, with "
                "different values. If these are two predictions, add a column `time` or `index`."
            )
        is_first = firsts == np.arange(len(firsts))
        if not is_first.all():
            self._rows = self._rows[is_first]
            self._keys = self._keys.filter(is_first)
            self._place_of_key = _PlaceFinder(self._keys)

    def _claim(self, places: Array, serials: Array) -> None:
        was_taken = self._serials[places] != 0
        self._serials[places] = serials
        is_ambiguous = was_taken | (self._serials[places] != serials)
        if is_ambiguous.any():
            raise SkewlightError(
                f"Several predictions have the id {self._shown(int(places[is_ambiguous][0]))}. "
                "Add a column `time` or `index` to the corrected table, to say which is meant."
            )


def _read(reader: Callable[[pa.Array], tuple[Any, Problems]], table: pa.Table, name: str) -> Any:
    """Read a column as a table of predictions would have it read."""
    values, problems = reader(table[name].combine_chunks())
    if problems:
        row = min(problems)
        raise SkewlightError(f"Row {row + 1} of the corrected table: {problems[row]}")
    return values


class _PlaceFinder:
    """Finds texts among many. Arrow's own search would build its hash table anew for each call."""

    def __init__(self, texts: pa.Array):
        import pandas as pd

        index = pd.Index(texts.to_numpy(zero_copy_only=False), dtype=object)
        is_first = ~index.duplicated()
        self._index = index[is_first]
        self._places = np.r_[np.flatnonzero(is_first), -1]

    def __call__(self, texts: pa.Array | pa.ChunkedArray) -> Array:
        """The first place of each text, or -1."""
        return np.asarray(self._places[self._index.get_indexer(columns.to_numpy(texts))])
