"""The baselines that a user asks for, in place of a bundle's own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.schema.kinds import media_kinds
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows


def named_baselines(source: Any, usual: Rows) -> Rows:
    """Rows; or names such as `blur` or `black,white`, with the rest as in the first of `usual`."""
    names = [name.strip() for name in source.split(",")] if isinstance(source, str) else [""]
    named_items = {
        column: items
        for column, kind in media_kinds(usual.features).items()
        if (items := kind.named_baselines(names))
    }
    if not named_items or Path(source).exists():
        return to_rows(source, usual.features)
    rows = usual[np.zeros(len(names), int)]
    rows.values[:, list(named_items)] = np.arange(len(names))[:, None]
    return replace(rows, media=rows.media | named_items)
