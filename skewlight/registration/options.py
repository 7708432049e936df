"""What the owner of a model may say when registering it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skewlight.models.untouched.base import Trees
from skewlight.schema import defaults
from skewlight.schema.base import Value
from skewlight.schema.media import Resize
from skewlight.schema.outputs import Task


@dataclass(frozen=True)
class Options:
    """The options of `skewlight register`, under the same names."""

    name: str | None = None
    version: str = defaults.MODEL_VERSION
    label: str | None = None
    time: str | None = None
    weight: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: Sequence[str] = ()
    slice: Sequence[str] = ()
    task: Task | None = None
    classes: Sequence[str] = ()
    #: Of two classes, the one that the threshold and the explanations are about.
    positive: Value = None
    #: By default the model's own, or else `defaults.THRESHOLD`.
    threshold: float | None = None
    #: For an early-stopped XGBoost model: the trees up to the best round, or all of them.
    trees: Trees | None = None
    rare: Sequence[Value] = ()
    #: A JSON file, a `Calibrator`, or a fitted scikit-learn IsotonicRegression.
    calibrator: Any = None
    #: Rows to use in place of the medians and modes.
    baseline: Any = None
    method: str = defaults.METHOD
    max_error: float = defaults.MAX_ERROR
    budget: int = defaults.BUDGET
    imports: Sequence[str] = ()
    keep_rows: bool = False
    fixed: Sequence[str] = ()
    #: An `explanation_metadata.json`, or what it would hold.
    metadata: Any = None
    #: Columns of images and of texts, where the model does not say.
    image: Sequence[str] = ()
    text: Sequence[str] = ()
    pixel_range: str | None = None
    resize: Resize = defaults.RESIZE
    #: For a model that takes token ids: a file with each id's token on its line.
    vocabulary: Any = None
    unknown_id: int | None = None
    padding_id: int = defaults.PADDING_ID
