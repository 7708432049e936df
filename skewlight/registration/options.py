"""The options of registration, shared by `skewlight.register` and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skewlight.models.untouched.base import TreeChoice
from skewlight.schema import defaults
from skewlight.schema.arrays import Value
from skewlight.schema.media import Resize
from skewlight.schema.outputs import Task


@dataclass(frozen=True)
class Options:
    """The options of `skewlight register`, under the same names."""

    name: str | None = None
    version: str = defaults.MODEL_VERSION
    #: The columns that hold each row's label, time and weight, and others that are no features.
    label: str | None = None
    time: str | None = None
    weight: str | None = None
    ignore: Sequence[str] = ()
    #: Labelled rows that the model was not fitted on, in any form that the training data can take.
    validation: Any = None
    #: Columns whose values are categories, even if they look like numbers.
    categorical: Sequence[str] = ()
    #: Features that share one attribution, each group as NAME=A,B or NAME=A*.
    group: Sequence[str] = ()
    #: Parts of the traffic to monitor separately: FEATURE, FEATURE=VALUE or FEATURE=LOW..HIGH.
    slice: Sequence[str] = ()
    #: Features or context fields. The traffic of each of their values is monitored separately.
    segment: Sequence[str] = ()
    #: Features or context fields by which fairness is judged. Only admins see their values.
    protected: Sequence[str] = ()
    #: A TOML file with the codes and words of reasons, or what it would hold.
    reasons: Any = None
    task: Task | None = None
    classes: Sequence[str] = ()
    #: Of two classes, the one that the threshold and the explanations are about.
    positive: Value = None
    #: By default the model's own, or else `defaults.THRESHOLD`.
    threshold: float | None = None
    #: For an early-stopped XGBoost model: the trees up to the best round, or all of them.
    trees: TreeChoice | None = None
    #: The classes that the sampler treats as rare. By default, the least predicted ones.
    rare: Sequence[Value] = ()
    #: A JSON file, a `Calibrator`, or a fitted scikit-learn IsotonicRegression.
    calibrator: Any = None
    #: Rows to use in place of the medians and modes.
    baseline: Any = None
    method: str = defaults.METHOD
    max_error: float = defaults.MAX_ERROR
    budget: int = defaults.BUDGET
    #: Modules that must be imported before the model can be loaded.
    imports: Sequence[str] = ()
    #: Whether the bundle keeps training rows, for the analyses that need real examples.
    keep_rows: bool = False
    #: Features that a counterfactual may not change.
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
