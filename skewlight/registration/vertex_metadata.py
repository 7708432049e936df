"""Reading Vertex AI's `explanation_metadata.json`, which describes a model's inputs and output.

The file has two dialects: that of the Explainable AI SDK, and that of the Vertex AI API. Both are
read into the SDK's spelling. A field that Skewlight cannot honour is refused, never ignored.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.json_text import parse_json
from skewlight.schema.media import View
from skewlight.tables.reading import read_text

_Section = TypeVar("_Section")

Encoding = Literal[
    "identity",
    "bag_of_features",
    "bag_of_features_sparse",
    "indicator",
    "combined_embedding",
    "concat_embedding",
]
#: With these encodings, each value of a tensor is a feature with a name of its own.
_BAG_ENCODINGS = ("bag_of_features", "bag_of_features_sparse", "indicator")

#: The API's spellings, and the SDK's that they mean.
_SYNONYMS = {
    "feature_value_domain": "domain",
    "min_value": "min",
    "max_value": "max",
    "index_display_name_mapping": "index_name_mapping",
    "display_name_mapping_key": "index_name_mapping_key",
    "type_": "type",
    "clip_percent_upperbound": "clip_above_percentile",
    "clip_percent_lowerbound": "clip_below_percentile",
}
#: By field, the names of its values in the order of their numbers in the API, from 1.
_ENUMS = {
    "encoding": ("identity", *_BAG_ENCODINGS, "combined_embedding", "concat_embedding"),
    "type": ("pixels", "outlines"),
    "polarity": ("positive", "negative", "both"),
    "color_map": ("pink_green", "viridis", "red", "green", "pink_white_green", "red_green"),
    "overlay_type": ("none", "original", "grayscale", "mask_black"),
    "modality": ("numeric", "image", "text", "categorical", "structured"),
}
#: Further names for values. The SDK's builder writes "mask", and its reader knows "mask_black".
_VALUE_SYNONYMS = {("overlay_type", "mask"): "mask_black"}
#: These values mean that the field is not set. The API's client writes 0 for a bound that is not.
_UNSET_VALUES = {"clip_above_percentile": 0, "blur_sigma": 0, "translate": [0, 0]}
#: These fields only describe the file or repeat what the model says, so they are skipped.
_INFORMATIONAL_FIELDS = re.compile(
    r".*_dtypes?|input_tensor_type|gradient_tensor_names|framework|tags|preparer_version|name"
    r"|feature_attributions_schema_uri|output_format"
)
_SPARSE_REASON = (
    "Skewlight feeds dense tensors only. Export a signature that takes this input dense"
)
#: For each field that Vertex AI has and Skewlight refuses, the reason that the user is given.
_REFUSAL_REASONS = {
    "indices_tensor_name": _SPARSE_REASON,
    "dense_shape_tensor_name": _SPARSE_REASON,
    "weight_values_name": _SPARSE_REASON,
    "weight_indices_name": _SPARSE_REASON,
    "weight_dense_shape_name": _SPARSE_REASON,
    "is_sequential": "each prediction must be one row of a batch",
    "index_name_mapping_key": "classes must be fixed. List them in index_name_mapping",
    "blur_sigma": "maps are drawn as they were computed",
    "resized_shape": "maps are drawn on the image that the model saw",
    "translate": "maps are drawn on the image that the model saw",
    "embeddings": "Skewlight does not explain by examples",
    "latent_space_source": "Skewlight does not explain by examples",
    "sigdef_inputs": "rows are fed to the input tensors themselves",
}


@dataclass(frozen=True)
class Domain:
    """The range of an input as the model takes it, or the mean and deviation it was scaled by."""

    min: float | None = None
    max: float | None = None
    original_mean: float | None = None
    original_stddev: float | None = None


@dataclass(frozen=True)
class Visualization:
    """How the attributions of an image are drawn, with Vertex AI's defaults."""

    type: Literal["pixels", "outlines"] = "outlines"
    polarity: Literal["positive", "negative", "both"] = "positive"
    color_map: Any = "pink_green"
    clip_above_percentile: float = 99.9
    clip_below_percentile: float = 62
    overlay_type: Any = "grayscale"
    overlay_multiplier: float = 0
    shade_within_outlines: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.clip_below_percentile < self.clip_above_percentile <= 100:
            raise ValueError("clip_below_percentile must be under clip_above_percentile, in 0..100")
        if not 0 <= self.overlay_multiplier <= 1:
            raise ValueError("overlay_multiplier must lie in 0..1")

    @property
    def view(self) -> View:
        """The same settings in Skewlight's own terms."""
        is_shaded = self.shade_within_outlines or self.type == "pixels"
        opacity = 1 - self.overlay_multiplier if is_shaded else 0
        return View(
            self.type,
            self.polarity,
            self.clip_below_percentile,
            self.clip_above_percentile,
            self.color_map,
            self.overlay_type,
            opacity,
        )


@dataclass(frozen=True)
class InputMetadata:
    """One entry under `inputs`. The fields have the SDK's names."""

    name: str = ""
    input_tensor_name: str = ""
    input_baselines: list[Any] = field(default_factory=list)
    encoding: Encoding = "identity"
    encoded_tensor_name: str = ""
    encoded_baselines: list[Any] = field(default_factory=list)
    index_feature_mapping: list[str | int] = field(default_factory=list)
    modality: str = ""
    group_name: str = ""
    domain: Domain = Domain()
    visualization: Visualization | None = None

    @property
    def members(self) -> list[str]:
        """The names of the features in this input, if it is a vector of several."""
        return list(map(str, self.index_feature_mapping))

    def refusal(self, key: str, problem: str) -> SkewlightError:
        """The error for one of this entry's fields. `problem` completes the sentence."""
        return SkewlightError(f"In the metadata, inputs.{self.name}.{key} {problem}.")


#: By feature name: the entry of the feature's input, and the feature's position in that input.
FeatureEntries = Mapping[str, tuple[InputMetadata, int]]


def entry_of(entries: FeatureEntries, feature_name: str) -> InputMetadata:
    """The entry that describes a feature, or an empty one."""
    return entries[feature_name][0] if feature_name in entries else InputMetadata()


@dataclass(frozen=True)
class _OutputMetadata:
    output_tensor_name: str = ""
    index_name_mapping: list[str | int | float | bool] = field(default_factory=list)


@dataclass(frozen=True)
class Metadata:
    """The whole file. `output` is the name of the tensor to explain."""

    inputs: tuple[InputMetadata, ...] = ()
    output: str = ""
    classes: tuple[str, ...] = ()

    @property
    def tensors(self) -> tuple[str, ...]:
        """The input tensors that the file names."""
        return tuple(entry.input_tensor_name for entry in self.inputs if entry.input_tensor_name)


def read_metadata(source: Any) -> Metadata:
    """Read a file's path, or its parsed content. None gives empty metadata."""
    if source is None:
        return Metadata()
    document = source
    if isinstance(source, str | PathLike):
        try:
            document = parse_json(read_text(Path(source)))
        except (OSError, msgspec.DecodeError) as error:
            raise SkewlightError(f"Cannot read the metadata {source}: {error}") from error
    sections = _fields(document, "the file", {"inputs", "outputs", "serving_sigdef_key"})
    if sections.get("serving_sigdef_key", "serving_default") != "serving_default":
        raise _refusal("serving_sigdef_key", "the signature is found by its input tensors")
    inputs = _require_object(sections.get("inputs", {}), "inputs")
    outputs = _require_object(sections.get("outputs", {}), "outputs")
    if len(outputs) > 1:
        raise _refusal("outputs", f"one output is explained, and it names {quoted(outputs)}")
    entries = tuple(_read_input(name, content) for name, content in inputs.items())
    output = _OutputMetadata()
    for name, content in outputs.items():
        where = f"outputs.{name}"
        output = _convert(_fields(content, where, vars(output)), _OutputMetadata, where)
    return Metadata(entries, output.output_tensor_name, tuple(map(str, output.index_name_mapping)))


def _read_input(name: str, content: Any) -> InputMetadata:
    where = f"inputs.{name}"
    fields = _fields(content, where, vars(InputMetadata()))
    for key, kind in ("domain", Domain), ("visualization", Visualization):
        if key in fields:
            fields[key] = _fields(fields[key], f"{where}.{key}", vars(kind()))
    entry = _convert(fields | {"name": name}, InputMetadata, where)
    if entry.encoding in _BAG_ENCODINGS and not entry.members:
        raise entry.refusal("index_feature_mapping", f"is needed for the encoding {entry.encoding}")
    if len(set(entry.members)) < len(entry.members):
        raise entry.refusal("index_feature_mapping", "names a feature twice")
    if entry.encoding.endswith("embedding") and not entry.encoded_tensor_name:
        raise entry.refusal("encoded_tensor_name", f"is needed for the encoding {entry.encoding}")
    if entry.encoded_baselines and (entry.input_baselines or not entry.encoded_tensor_name):
        raise entry.refusal("encoded_baselines", "needs encoded_tensor_name and no input_baselines")
    return entry


def _require_object(content: Any, where: str) -> Mapping[str, Any]:
    if not isinstance(content, Mapping):
        raise SkewlightError(f"In the metadata, {where} must be an object.")
    return content


def _fields(content: Any, where: str, known: Container[str]) -> dict[str, Any]:
    """An object's fields in the SDK's spelling, without the unset and informational ones.

    `where` is the object's path in the file, for errors. A field that is not `known` is refused.
    """
    fields = {}
    for written_key, value in _require_object(content, where).items():
        key = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written_key).lower()
        key = _SYNONYMS.get(key, key)
        path = f"{where}.{written_key}".removeprefix("the file.")
        if key in _ENUMS:
            value = _enum(key, value, path)
        # False is the default of every switch but one.
        is_off = value is False and key != "shade_within_outlines"
        is_unset = value in (None, "", [], {}, _UNSET_VALUES.get(key))
        if is_off or is_unset or _INFORMATIONAL_FIELDS.fullmatch(key):
            continue
        if key not in known:
            raise _refusal(path, _REFUSAL_REASONS.get(key, "there is no such field"))
        fields[key] = value
    return fields


def _enum(key: str, value: Any, path: str) -> str | None:
    """The SDK's name for a value that is written as a name or a number. None if it is unset."""
    names = _ENUMS[key]
    if not value or str(value).lower().endswith("unspecified"):
        return None
    if type(value) is int and 0 < value <= len(names):
        return names[value - 1]
    name = _VALUE_SYNONYMS.get((key, str(value).lower()), str(value).lower())
    if name not in names:
        raise _refusal(path, f"{value!r} is not one of {quoted(names)}")
    return name


def _convert(fields: dict[str, Any], kind: type[_Section], where: str) -> _Section:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise _refusal(where + path.rstrip("`"), problem) from None


def _refusal(path: str, reason: str) -> SkewlightError:
    return SkewlightError(f"In the metadata, {path} cannot be honoured: {reason}.")
