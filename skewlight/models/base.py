"""What every adapter provides to the explainers.

An `Adapter` is a loaded model file. Binding it to the features of a table gives a `Model`. A model
encodes rows as a matrix and scores that matrix. It may also offer its trees or its network, which
allow faster methods of explanation.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from skewlight.models.blocks import ColumnBlock
from skewlight.models.framework import Framework
from skewlight.models.media_masking import PieceEncoder
from skewlight.models.tensors import TensorInput
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.media import TextInput
from skewlight.schema.outputs import PROBABILITY_CLIP, Link
from skewlight.schema.rows import Rows

if TYPE_CHECKING:
    # Importing this module at run time would start Numba, which is slow.
    from skewlight.models.forest import Forest
    from skewlight.tables.columns import Wants

#: What a model's raw numbers are. A "vote" is a probability that is a sum over trees, as in a
#: random forest. The two "class-" kinds are for models that apply a sigmoid to each class.
Emits = Literal["value", "log", "logit", "probability", "vote", "class-logit", "class-probability"]
ONE_VS_REST = ("class-logit", "class-probability")
#: The link function of each kind. It turns a prediction into the score that is explained.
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
    """Rows in the numeric form that a model computes on. `matrix` has the shape (rows, columns).

    Each column depends on only one feature. An explainer can therefore mix two rows, feature by
    feature, without encoding them again. `score` takes a matrix of such mixed rows, and returns
    the shape (rows, outputs).
    """

    matrix: Array
    score: Callable[[Array], Array]


@dataclass(frozen=True)
class FeatureMap:
    """A network split at an image's last convolutional feature map, as Grad-CAM needs it."""

    #: Computes the feature map from the encoded matrix.
    before: Callable[[Any], Any]
    #: Computes the scores from the encoded matrix and the feature map.
    after: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Network:
    """A model as a function of tensors, which an explainer can compile and differentiate."""

    #: Computes scores of shape (rows, outputs) from the encoded matrix.
    forward: Callable[[Any], Any]
    framework: Framework
    differentiable: bool
    #: Roughly how many numbers one evaluation holds at once. This sets the size of batches.
    activations: int
    #: Whether it reads images or texts, so that one evaluation is much work.
    large: bool = False
    #: By the position of an image among the features.
    feature_maps: dict[int, FeatureMap] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    """A model that is bound to its features, and so is ready to be explained."""

    encode: Callable[[Rows], Encoded]
    #: For each encoded column, the position of the feature that it comes from.
    owner: Array
    network: Network | None = None
    #: Set only if the score is the sum of these forests and a constant.
    forests: tuple["Forest", ...] = ()
    #: Where the images and texts lie among the encoded columns.
    blocks: tuple[ColumnBlock, ...] = ()
    #: A mask of the columns in which a baseline takes the explained row's value (padding masks).
    held: Array | None = None

    def scores(self, rows: Rows) -> Array:
        """The scores of the rows, with the shape (rows, outputs)."""
        encoded = self.encode(rows)
        return encoded.score(encoded.matrix)


@dataclass(frozen=True)
class Signature:
    """What a model file says about itself. None means that it does not say."""

    #: The kind of value that each named input takes. Without names, columns are taken in order.
    inputs: dict[str, "Wants"] | None = None
    #: How many columns the model takes.
    width: int | None = None
    #: The kind of value that every column must hold, if the inputs have no names.
    wants: "Wants" = "any"
    emits: Emits | None = None
    classes: tuple[str, ...] = ()
    tensors: tuple[TensorInput, ...] = ()
    #: The inputs that the model splits into tokens, or looks up as such.
    texts: dict[str, TextInput] = field(default_factory=dict)


def describe_inputs(inputs: Sequence[TensorInput]) -> Signature:
    """The signature of a model that takes these tensors.

    A single flat tensor takes all of the table's columns in order. In any other model, each tensor
    takes the column that has its name.
    """
    if len(inputs) == 1 and inputs[0].is_flat:
        return Signature(width=inputs[0].width, wants="number", tensors=tuple(inputs))
    wanted: dict[str, Wants] = {
        tensor.name: "text" if tensor.dtype == "string" else "number" for tensor in inputs
    }
    return Signature(wanted, tensors=tuple(inputs))


class Adapter(ABC):
    """A loaded model that is not yet bound to the features of a table."""

    signature: Signature

    @abstractmethod
    def bind(self, examples: Rows, emits: Emits) -> Model:
        """Bind the model to the features of `examples`, which are rows that it is known to take."""


def to_scores(raw: Any, emits: Emits, ops: Any = np) -> Any:
    """Turn a model's raw numbers, of shape (rows, outputs), into the scores that are explained.

    Probabilities become logits. A binary classifier gets one score, that of its second class.
    `ops` is numpy for arrays, or a framework's `ArrayOps` for tensors.

    >>> to_scores(np.array([[0.2, 0.8]]), "probability").round(3)
    array([[1.386]])
    """

    def safe_log(probabilities: Any) -> Any:
        return ops.log(ops.clip(probabilities, PROBABILITY_CLIP, 1))

    scores = raw
    if emits == "class-probability":
        scores = safe_log(raw) - safe_log(1 - raw)
    elif emits == "probability":
        if raw.shape[1] == 1:
            raw = ops.concatenate([1 - raw, raw], axis=1)
        scores = safe_log(raw)
    if scores.shape[1] != 2 or emits in ("value", "log"):
        return scores
    if emits == "vote" or emits in ONE_VS_REST:
        return scores[:, 1:]
    return scores[:, 1:] - scores[:, :1]


def black_box(predict: Callable[[Rows], Any], features: tuple[Feature, ...], emits: Emits) -> Model:
    """A model that offers neither trees nor gradients. `predict` is called on whole rows."""

    def score(rows: Rows) -> Array:
        raw = np.asarray(predict(rows), dtype=float)
        return np.asarray(to_scores(raw.reshape(len(rows), -1), emits))

    encoder = PieceEncoder(features)
    return Model(
        lambda rows: Encoded(*encoder.encode(rows, score)), encoder.owner, blocks=encoder.blocks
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
