"""Inputs that several tests of the analyses use."""

import numpy as np

from skewlight.tables.columns import to_rows

#: The `plane` model gives this row class 0.
LOW_ROW = {"a": 0.5, "b": 0.4, "c": 0.3, "d": 0.5}
#: Levels across the whole range of a feature of the formula models.
GRID = np.linspace(0, 1, 11)


def rows_of(bundle, table):
    return to_rows(table, bundle.schema.features)
