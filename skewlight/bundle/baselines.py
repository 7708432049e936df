"""Reading the baselines that a user asks for in place of a bundle's baselines."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.schema.kinds import media_kinds
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows


def named_baselines(source: Any, default_baselines: Rows) -> Rows:
    """Baselines from anything that `to_rows` reads, or from names such as `blur` or `black,white`.

    Each name gives one baseline. A feature that does not know the names, such as a number, takes
    its value from the first of `default_baselines`. A file with such a name is read as a file.
    """
    features = default_baselines.features
    if not isinstance(source, str):
        return to_rows(source, features)
    names = [name.strip() for name in source.split(",")]
    items_by_column = {
        column: items
        for column, kind in media_kinds(features).items()
        if (items := kind.named_baselines(names))
    }
    if not items_by_column or Path(source).exists():
        return to_rows(source, features)
    rows = default_baselines[np.zeros(len(names), int)]
    rows.values[:, list(items_by_column)] = np.arange(len(names))[:, None]
    return replace(rows, media=rows.media | items_by_column)
