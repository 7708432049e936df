"""Finding out how a model spells the categories of a CSV, when the model does not list them.

A CSV leaves open whether " own" keeps its space, and whether "NA" is a category or a missing
value. The model is tried on each spelling. For models that list their categories, see
`fitted_categories.py`.
"""

from typing import Any

import numpy as np

from skewlight.models.untouched.base import FittedColumn, UntouchedModel
from skewlight.schema.arrays import Array
from skewlight.tables.csv_tables import NA_WORDS

_MADE_UP_CATEGORY = "(unseen category)"
#: Each trial calls the model, and a few cells show whether it expects the spaces.
_MOST_TRIED_CELLS = 20


def find_spellings(
    untouched: UntouchedModel, frame: Any, name: str, written: list[str]
) -> FittedColumn | None:
    """The column's categories, if the model needs padded cells kept or NA read as missing.

    `written` are the distinct cells as the file has them. A model knows a spelling if its answers
    for it differ from those for a made-up category.
    """
    trimmed = list(dict.fromkeys(cell.strip() for cell in written))
    padded = [cell for cell in written if cell != cell.strip()][:_MOST_TRIED_CELLS]
    if not padded and not NA_WORDS.intersection(trimmed):
        return None
    unseen_answers = _answers(untouched, frame, name, _MADE_UP_CATEGORY)

    def is_known(cell: str) -> bool:
        answers = _answers(untouched, frame, name, cell)
        return answers is not None and (
            unseen_answers is None or not np.array_equal(answers, unseen_answers)
        )

    keeps_padding = sum(map(is_known, padded)) > sum(is_known(cell.strip()) for cell in padded)
    cells = written if keeps_padding else trimmed
    takes_missing = _answers(untouched, frame, name, None) is not None
    missing = {
        cell for cell in NA_WORDS.intersection(cells) if takes_missing and not is_known(cell)
    }
    categories = tuple(cell for cell in cells if cell not in missing)
    return FittedColumn(categories) if categories and (keeps_padding or missing) else None


def _answers(untouched: UntouchedModel, frame: Any, name: str, cell: str | None) -> Array | None:
    """The model's answers with `cell` in every row of one column, or None if it refuses."""
    import pandas as pd

    try:
        answers = untouched.predict(
            frame.assign(**{name: pd.Series([cell] * len(frame), dtype="str")})
        )
    except Exception:
        # Each framework refuses in its own way.
        return None
    return answers if np.isfinite(answers).all() else None
