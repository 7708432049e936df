"""What the owner of a model may say when registering it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skewlight.explainers.explainer import DEFAULT_BUDGET, DEFAULT_MAX_ERROR
from skewlight.schema.base import Value
from skewlight.schema.outputs import Task


@dataclass(frozen=True)
class Options:
    """The options of `skewlight register`, under the same names."""

    name: str | None = None
    version: str = "1"
    label: str | None = None
    time: str | None = None
    weight: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: Sequence[str] = ()
    slice: Sequence[str] = ()
    task: Task | None = None
    classes: Sequence[str] = ()
    threshold: float = 0.5
    rare: Sequence[Value] = ()
    #: A JSON file, a `Calibrator`, or a fitted scikit-learn IsotonicRegression.
    calibrator: Any = None
    #: Rows to use in place of the medians and modes.
    baseline: Any = None
    method: str = "auto"
    max_error: float = DEFAULT_MAX_ERROR
    budget: int = DEFAULT_BUDGET
    imports: Sequence[str] = ()
    keep_rows: bool = False
