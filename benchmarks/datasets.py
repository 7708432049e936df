"""The benchmarks' tables. Flights come with the package, and the rest from the --data folder."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skewlight.demo import flights


@dataclass(frozen=True)
class Source:
    #: The Parquet file in the --data folder, without its suffix. None stands for the flights.
    file: str | None
    label: str
    time: str | None = None
    #: Other columns that are not features.
    ignored: tuple[str, ...] = ()


SOURCES = {
    "flights": Source(None, "cancelled", "time", ("outcome",)),
    # The same flights, with a label of four classes.
    "outcomes": Source(None, "outcome", "time", ("cancelled",)),
    "adult": Source("adult", "class"),
    # A call's duration is known only after the call, so it gives the label away.
    "bank_marketing": Source("bank_marketing", "y", "date", ("duration",)),
    "bike": Source("bike", "count"),
    "spambase": Source("spambase", "Spam"),
}

#: A label with more distinct values than this is a quantity, not a class.
_MAX_CLASSES = 20


@dataclass
class Table:
    features: pd.DataFrame
    labels: pd.Series
    times: pd.Series | None = None

    def __len__(self):
        return len(self.labels)

    @property
    def categorical_names(self):
        return list(self.features.select_dtypes(exclude="number"))

    @property
    def numeric_names(self):
        return list(self.features.select_dtypes("number"))

    @property
    def is_regression(self):
        return self.labels.nunique() > _MAX_CLASSES

    def take(self, positions):
        """Return the rows at these positions, numbered from zero again."""

        def select(column):
            return None if column is None else column.iloc[positions].reset_index(drop=True)

        return Table(select(self.features), select(self.labels), select(self.times))


def read_parquet(data_folder, name):
    if data_folder is None:
        raise SystemExit(f"Give --data, a folder with {name}.parquet.")
    return pd.read_parquet(data_folder / f"{name}.parquet")


def load_table(name, data_folder):
    """Any other name than those in SOURCES is a table in `ordered/` with a time and a label."""
    source = SOURCES.get(name) or Source(f"ordered/{name}", "label", "time")
    if source.file is None:
        frame = pd.concat(flights.split_flights(), ignore_index=True)
    else:
        frame = read_parquet(data_folder, source.file)
    labels = frame.pop(source.label)
    times = frame.pop(source.time).dt.tz_localize(None) if source.time else None
    features = frame.drop(columns=list(source.ignored))
    # Keras refuses some characters in the name of an input.
    features.columns = [
        column if column.isidentifier() else f"x{index}" for index, column in enumerate(features)
    ]
    numeric_names = features.select_dtypes("number").columns
    return Table(features.astype(dict.fromkeys(numeric_names, float)), labels, times)


def shuffled_halves(table):
    """Split the table at random, so that both halves come from exactly the same population."""
    order = np.random.default_rng(0).permutation(len(table))
    return table.take(order[::2]), table.take(order[1::2])
