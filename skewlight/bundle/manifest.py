"""The contents of a bundle's `manifest.json`: everything that is not an array or a model file.

The names and the order of the fields are part of the stored format.
"""

from dataclasses import dataclass, field
from typing import Any

from skewlight.bundle.wording import Wording
from skewlight.models.base import Emits
from skewlight.models.files import ModelFile
from skewlight.models.untouched.base import EarlyStopping
from skewlight.schema.features import Schema
from skewlight.schema.outputs import Output, Rarity

#: A bundle of format 2 was checked against its untouched model, and keeps its columns' types.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Slice:
    """The rows whose value in one column is at least `low` and below `high`.

    For a categorical feature, the range holds the code of one category.
    """

    name: str
    column: int
    low: float
    high: float


@dataclass(frozen=True)
class Manifest:
    """All that registration learned or was told about one version of a model."""

    name: str
    version: str
    model: ModelFile
    #: What the model's raw numbers are, such as logits or probabilities.
    emits: Emits
    #: Modules that define the model's custom layers or steps.
    imports: tuple[str, ...]
    schema: Schema
    output: Output
    rarity: Rarity
    #: Each baseline as a mapping from feature name to value.
    baselines: tuple[dict[str, Any], ...]
    #: Reference and live attributions must be comparable, so the method and its limits are pinned.
    method: str
    max_error: float
    budget: int
    #: The classes whose outputs the monitor follows. It is (0,) when the model has one output.
    watched: tuple[int, ...]
    #: Parts of the traffic that the monitor also checks separately.
    slices: tuple[Slice, ...]
    training_rows: int
    #: Each player's mean absolute attribution in the training data.
    influence: dict[str, float]
    #: The training table's column of labels.
    label: str | None = None
    #: The features that a person cannot change.
    fixed: tuple[str, ...] = ()
    #: Set if the model file holds trees past its best round. A server may or may not use those.
    early_stopping: EarlyStopping | None = None
    #: What registration found that the model's owner should know.
    notes: tuple[str, ...] = ()
    #: The features and context fields whose values divide the traffic into segments.
    segments: tuple[str, ...] = ()
    #: The features and context fields by which fairness is judged. Only admins see their values.
    protected: tuple[str, ...] = ()
    #: The codes and words in which reasons are given.
    wording: Wording = field(default_factory=Wording)
    #: The time of the last training row, if the table had times.
    trained_until: float | None = None
    #: The SHA-256 of every other file. The manifest's digest therefore covers the whole bundle.
    files: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT_VERSION
