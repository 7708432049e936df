"""What every adapter provides."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from skewlight.models.blocks import ColumnBlock
from skewlight.models.framework import Framework
from skewlight.models.media_masking import Pieces
from skewlight.models.tensors import TensorInput
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput
from skewlight.schema.outputs import PROBABILITY_CLIP, Link
from skewlight.schema.rows import Rows

if TYPE_CHECKING:
    from skewlight.models.forest import Forest
    from skewlight.tables.columns import Wants

#: What a model's raw numbers are. A vote is a probability that is additive, as a forest's is.
#: The last two are for classes that each have a sigmoid of their own.
Emits = Literal["value", "log", "logit", "probability", "vote", "class-logit", "class-probability"]
ONE_VS_REST = ("class-logit", "class-probability")
LINKS: dict[Emits, Link] = {
    "value": "identity",
    "log": "log",
    "logit": "logit",
    "probability": "logit",
    "vote": "identity",
    "class-logit": "logit",
    "class-probability": "logit",
}


@dataclass(frozen=True)
class Encoded:
    """Rows as a model's arithmetic sees them, shape (rows, columns).

    Each column depends on one feature alone, so mixing two rows feature by feature needs no
    second encoding. `score` takes any such mix and returns shape (rows, outputs).
    """

    matrix: Array
    score: Callable[[Array], Array]


@dataclass(frozen=True)
class FeatureMap:
    """A network in two halves, around an image's last tensor that has height and width."""

    before: Callable[[Any], Any]
    #: Scores from the matrix and that tensor.
    after: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Network:
    """`score` as a function of tensors, which can be compiled into an explainer."""

    forward: Callable[[Any], Any]
    framework: Framework
    differentiable: bool
    #: Roughly how many numbers one evaluation holds at once; it sizes batches.
    activations: int
    #: Whether it reads images or texts, so that one evaluation is much work.
    large: bool = False
    feature_maps: dict[int, FeatureMap] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    """A model bound to its features. `owner` gives the feature of each encoded column."""

    encode: Callable[[Rows], Encoded]
    owner: Array
    network: Network | None = None
    forests: tuple["Forest", ...] = ()
    blocks: tuple[ColumnBlock, ...] = ()
    #: A mask over the columns in which a baseline keeps the row's own value.
    held: Array | None = None

    def scores(self, rows: Rows) -> Array:
        encoded = self.encode(rows)
        return encoded.score(encoded.matrix)


@dataclass(frozen=True)
class Signature:
    """What a model file says about itself. None means that it does not say."""

    #: Inputs by name; otherwise the model takes the table's columns in order.
    inputs: dict[str, "Wants"] | None = None
    width: int | None = None
    wants: "Wants" = "any"
    emits: Emits | None = None
    classes: tuple[str, ...] = ()
    tensors: tuple[TensorInput, ...] = ()
    #: The inputs that the model splits into tokens, or looks up as such.
    texts: dict[str, TextInput] = field(default_factory=dict)


def describe_inputs(inputs: Sequence[TensorInput]) -> Signature:
    """One numeric tensor takes the table's columns in order; otherwise each takes its namesake."""
    if len(inputs) == 1 and inputs[0].is_flat:
        return Signature(width=inputs[0].width, wants="number", tensors=tuple(inputs))
    wanted: dict[str, Wants] = {t.name: "text" if t.dtype == "string" else "number" for t in inputs}
    return Signature(wanted, tensors=tuple(inputs))


class Adapter(ABC):
    """A loaded model that has not met its table yet."""

    signature: Signature

    @abstractmethod
    def bind(self, examples: Rows, emits: Emits) -> Model:
        """Fit the model to these features. `examples` are rows that it is known to take."""


def to_scores(raw: Any, emits: Emits, xp: Any = np) -> Any:
    """Scores from a model's raw numbers, shape (rows, outputs), in numpy or `ArrayOps`."""
    if emits == "class-probability":
        raw = xp.log(xp.clip(raw, PROBABILITY_CLIP, 1)) - xp.log(
            xp.clip(1 - raw, PROBABILITY_CLIP, 1)
        )
    if emits == "probability":
        if raw.shape[1] == 1:
            raw = xp.concatenate([1 - raw, raw], axis=1)
        raw = xp.log(xp.clip(raw, PROBABILITY_CLIP, 1))
    if raw.shape[1] != 2 or emits in ("value", "log"):
        return raw
    return raw[:, 1:] if emits in ("vote", *ONE_VS_REST) else raw[:, 1:] - raw[:, :1]


def black_box(predict: Callable[[Rows], Any], features: tuple[Feature, ...], emits: Emits) -> Model:
    """A model that can only be called on whole rows."""

    def score(rows: Rows) -> Array:
        raw = np.asarray(predict(rows), dtype=float)
        return np.asarray(to_scores(raw.reshape(len(rows), -1), emits))

    pieces = Pieces(features)
    return Model(
        lambda rows: Encoded(*pieces.encode(rows, score)), pieces.owner, blocks=pieces.blocks
    )


def require(module: str, extra: str) -> ModuleType:
    """Import an optional framework, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SkewlightError(
            f"This needs {module}, which could not be imported ({error}). "
            f'In the Skewlight folder, run: pip install ".[{extra}]"'
        ) from error
