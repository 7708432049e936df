"""Vertex AI's `explanation_metadata.json`, in the SDK's dialect and in the API's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec

from skewlight.schema.base import SkewlightError, quoted
from skewlight.schema.json_text import parse_json
from skewlight.schema.media import View
from skewlight.tables.reading import read_text

Encoding = Literal[
    "identity",
    "bag_of_features",
    "bag_of_features_sparse",
    "indicator",
    "combined_embedding",
    "concat_embedding",
]
BAGS = ("bag_of_features", "bag_of_features_sparse", "indicator")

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
    "encoding": ("identity", *BAGS, "combined_embedding", "concat_embedding"),
    "type": ("pixels", "outlines"),
    "polarity": ("positive", "negative", "both"),
    "color_map": ("pink_green", "viridis", "red", "green", "pink_white_green", "red_green"),
    "overlay_type": ("none", "original", "grayscale", "mask_black"),
    "modality": ("numeric", "image", "text", "categorical", "structured"),
}
#: Further names for values. The SDK's builder writes "mask", and its reader knows "mask_black".
_VALUE_SYNONYMS = {("overlay_type", "mask"): "mask_black"}
#: These values mean that the field is not set. The API's client writes 0 for a bound that is not.
_UNSET = {"clip_above_percentile": 0, "blur_sigma": 0, "translate": [0, 0]}
#: These describe the file or repeat the model, and ask for nothing.
_IDLE = re.compile(
    r".*_dtypes?|input_tensor_type|gradient_tensor_names|framework|tags|preparer_version|name"
    r"|feature_attributions_schema_uri|output_format"
)
_SPARSE = "Skewlight feeds dense tensors only. Export a signature that takes this input dense"
_REASONS = {
    "indices_tensor_name": _SPARSE,
    "dense_shape_tensor_name": _SPARSE,
    "weight_values_name": _SPARSE,
    "weight_indices_name": _SPARSE,
    "weight_dense_shape_name": _SPARSE,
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
    min: float | None = None
    max: float | None = None
    original_mean: float | None = None
    original_stddev: float | None = None


@dataclass(frozen=True)
class Visualization:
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
        clips = self.clip_below_percentile, self.clip_above_percentile
        is_shaded = self.shade_within_outlines or self.type == "pixels"
        opacity = 1 - self.overlay_multiplier if is_shaded else 0
        return View(self.type, self.polarity, *clips, self.color_map, self.overlay_type, opacity)


@dataclass(frozen=True)
class InputMetadata:
    """One input."""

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
        return list(map(str, self.index_feature_mapping))

    def refusal(self, key: str, problem: str) -> SkewlightError:
        return SkewlightError(f"In the metadata, inputs.{self.name}.{key} {problem}.")


@dataclass(frozen=True)
class _Output:
    output_tensor_name: str = ""
    index_name_mapping: list[str | int | float | bool] = field(default_factory=list)


@dataclass(frozen=True)
class Metadata:
    inputs: tuple[InputMetadata, ...] = ()
    output: str = ""
    classes: tuple[str, ...] = ()

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(entry.input_tensor_name for entry in self.inputs if entry.input_tensor_name)


def read_metadata(source: Any) -> Metadata:
    """From a file, or from what it would hold."""
    if source is None:
        return Metadata()
    try:
        given = (
            parse_json(read_text(Path(source))) if isinstance(source, str | PathLike) else source
        )
    except (OSError, msgspec.DecodeError) as error:
        raise SkewlightError(f"Cannot read the metadata {source}: {error}") from error
    top = _fields(given, "the file", {"inputs", "outputs", "serving_sigdef_key"})
    if top.get("serving_sigdef_key", "serving_default") != "serving_default":
        raise _refusal("serving_sigdef_key", "the signature is found by its input tensors")
    inputs, outputs = (_object(top.get(key, {}), key) for key in ("inputs", "outputs"))
    if len(outputs) > 1:
        raise _refusal("outputs", f"one output is explained, and it names {quoted(outputs)}")
    entries = tuple(_entry(name, own) for name, own in inputs.items())
    output = _Output()
    for name, own in outputs.items():
        output = _typed(_fields(own, f"outputs.{name}", vars(output)), _Output, f"outputs.{name}")
    return Metadata(entries, output.output_tensor_name, tuple(map(str, output.index_name_mapping)))


def _entry(name: str, given: Any) -> InputMetadata:
    where = f"inputs.{name}"
    own = _fields(given, where, vars(InputMetadata()))
    for key, kind in ("domain", Domain), ("visualization", Visualization):
        if key in own:
            own[key] = _fields(own[key], f"{where}.{key}", vars(kind()))
    entry: InputMetadata = _typed(own | {"name": name}, InputMetadata, where)
    if entry.encoding in BAGS and not entry.members:
        raise entry.refusal("index_feature_mapping", f"is needed for the encoding {entry.encoding}")
    if len(set(entry.members)) < len(entry.members):
        raise entry.refusal("index_feature_mapping", "names a feature twice")
    if entry.encoding.endswith("embedding") and not entry.encoded_tensor_name:
        raise entry.refusal("encoded_tensor_name", f"is needed for the encoding {entry.encoding}")
    if entry.encoded_baselines and (entry.input_baselines or not entry.encoded_tensor_name):
        raise entry.refusal("encoded_baselines", "needs encoded_tensor_name and no input_baselines")
    return entry


def _object(given: Any, where: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise SkewlightError(f"In the metadata, {where} must be an object.")
    return given


def _fields(given: Any, where: str, known: Any) -> dict[str, Any]:
    """An object's fields in the SDK's spelling, without those that are unset or idle."""
    found = {}
    for spelled, value in _object(given, where).items():
        key = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", spelled).lower()
        key, path = _SYNONYMS.get(key, key), f"{where}.{spelled}".removeprefix("the file.")
        if key in _ENUMS:
            value = _enum(key, value, path)
        is_off = value is False and key != "shade_within_outlines"
        is_unset = value in (None, "", [], {}, _UNSET.get(key))
        if is_off or is_unset or _IDLE.fullmatch(key):
            continue
        if key not in known:
            raise _refusal(path, _REASONS.get(key, "there is no such field"))
        found[key] = value
    return found


def _enum(key: str, value: Any, path: str) -> str | None:
    names = _ENUMS[key]
    if not value or str(value).lower().endswith("unspecified"):
        return None
    if type(value) is int and 0 < value <= len(names):
        return names[value - 1]
    name = _VALUE_SYNONYMS.get((key, str(value).lower()), str(value).lower())
    if name not in names:
        raise _refusal(path, f"{value!r} is not one of {quoted(names)}")
    return name


def _typed(fields: dict[str, Any], kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise _refusal(where + path.rstrip("`"), problem) from None


def _refusal(path: str, reason: str) -> SkewlightError:
    return SkewlightError(f"In the metadata, {path} cannot be honoured: {reason}.")
