"""Working out how a model takes its images and texts: their size, range and vocabulary."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.models.tensors import TensorInput
from skewlight.registration.options import Options
from skewlight.registration.vertex_metadata import InputMetadata
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.media import MAX_TOKENS, ImageInput, TextInput, View, is_unknown_mark
from skewlight.schema.outputs import logit
from skewlight.schema.pictures import SUFFIXES, Picture, is_8_bit
from skewlight.schema.rows import Rows
from skewlight.tables.media_columns import Sheet, read_lines, to_items

Range = tuple[tuple[float, ...], tuple[float, ...]]

#: Until the model has been tried on its images.
UNKNOWN_RANGE: Range = (), ()
_MEANS, _DEVIATIONS = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_IMAGENET: Range = (
    tuple((-_MEANS / _DEVIATIONS).tolist()),
    tuple(((1 - _MEANS) / _DEVIATIONS).tolist()),
)
_USUAL_RANGES: list[Range] = [((0,), (1,)), ((0,), (255,)), ((-1,), (1,)), _IMAGENET]
#: Logits vary about this much between the images that a model was made for.
_USUAL_SPREAD = 1.5
_TRIED_IMAGES, _MOST_WORDS, _COUNTED_TEXTS = 128, 50_000, 20_000


def holds_images(sheet: Sheet, column: str) -> bool:
    first = sheet.first(column)
    if isinstance(first, np.ndarray):
        return first.ndim >= 2
    if isinstance(first, dict):
        return bool({"b64", "bytes"} & set(first))
    if isinstance(first, str) and first[-8:].lower().endswith(SUFFIXES):
        return (sheet.folder / first).is_file()
    return isinstance(first, PathLike | Picture)


def describe_image(
    sheet: Sheet, name: str, tensor: TensorInput | None, entry: InputMetadata, options: Options
) -> ImageInput:
    if tensor and tensor.dtype == "string":
        raise SkewlightError(
            f"The model's input {tensor.name!r} takes encoded bytes, which have no gradient. "
            "Export a signature xai_model that takes pixels, and name its input with --metadata."
        )
    pictures = to_items(sheet, name, Feature(name, "image"))
    pictures = pictures[:: max(1, len(pictures) // _TRIED_IMAGES)]
    try:
        shape, first = _shape(tensor, pictures[0])
        arrays = [array for picture in pictures if (array := picture.array) is not None]
    except SkewlightError as error:
        raise SkewlightError(f"Feature {name!r} {error}.") from None
    black, white = _stated_range(options, entry, shape[2]) or _range_of(arrays, tensor)
    view = entry.visualization.view if entry.visualization else View()
    return ImageInput(shape, black, white, first, options.resize, view)


def _shape(tensor: TensorInput | None, picture: Picture) -> tuple[tuple[int, int, int], bool]:
    """Height, width and channels; and whether the model has the channels first."""
    declared: Any = tensor.shape if tensor else ()
    if len(declared) > 3:
        raise SkewlightError(f"goes into a tensor of shape {declared}, which is no image")
    first = len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 2, 3, 4)
    declared = (*declared[1:], declared[0]) if first else (*declared, 1)[:3]
    if len(declared) == 3 and None not in declared:
        return declared, first
    own = picture.shape()
    own = (*own[1:], own[0]) if first and own[0] == declared[2] else (*own, 1)[:3]
    if len(declared) == 3 and len(own) == 3:
        return (declared[0] or own[0], declared[1] or own[1], declared[2] or own[2]), first
    size = tensor.width if tensor else math.prod(own)
    if len(own) == 3 and size % (own[0] * own[1]) == 0:
        return (own[0], own[1], size // (own[0] * own[1])), False
    for channels in (1, 3):
        if (side := math.isqrt(size // channels)) ** 2 * channels == size:
            return (side, side, channels), False
    raise SkewlightError(f"has {size} numbers, which make no square: give it with rows and columns")


def _stated_range(options: Options, entry: InputMetadata, channels: int) -> Range | None:
    if text := options.pixel_range:
        try:
            parts = [
                tuple(map(float, part.split("..")))
                for part in text.split(",")
                if text != "imagenet"
            ]
            black, white = zip(*parts, strict=True) if parts else _IMAGENET
        except ValueError:
            black = white = ()
        if len(black) not in (1, channels) or not 0 < np.subtract(white, black).min() < np.inf:
            raise SkewlightError(
                f"--pixel-range {text}: write BLACK..WHITE, such as 0..1 or -1..1, once or for "
                f"each of the {channels} channels; or imagenet."
            )
        return black, white
    domain = entry.domain
    if domain.min is not None or domain.max is not None:
        # The API leaves out a field that is zero.
        if (domain.min or 0) >= (domain.max or 0):
            raise entry.refusal("domain", "needs a min below its max")
        return (domain.min or 0,), (domain.max or 0,)
    if domain.original_stddev:
        mean, deviation = domain.original_mean or 0, domain.original_stddev
        full = 255 if max(mean, deviation) > 1 else 1
        return (-mean / deviation,), ((full - mean) / deviation,)
    return None


def _range_of(arrays: list[Array], tensor: TensorInput | None) -> Range:
    if tensor and tensor.dtype == "uint8":
        return _USUAL_RANGES[1]
    low = min((float(array.min()) for array in arrays), default=0)
    high = max((float(array.max()) for array in arrays), default=255)
    if high > 127 and all(map(is_8_bit, arrays)):
        return UNKNOWN_RANGE
    for black, white in sorted(_USUAL_RANGES[:3], key=lambda own: own[1][0] - own[0][0]):
        if black[0] <= low and high <= white[0] and (high > 127 or white[0] == 1):
            return black, white
    return (min(low, 0) if low < high / 8 else low,), (high,)


def with_range(rows: Rows, column: int, range: Range) -> Rows:
    features = list(rows.features)
    image = features[column].image
    assert image
    features[column] = replace(
        features[column], image=replace(image, black=range[0], white=range[1])
    )
    return replace(rows, features=tuple(features))


def find_ranges(rows: Rows, labels: Rows | None, bind: Callable[[Rows], Any]) -> Rows:
    """Try the model on images in the usual ranges, where nothing has said which it takes.

    255 times too much light makes the logits huge, and as much too little makes them all alike.
    Labels tell the nearer ranges apart.
    """
    unknown = [j for j, f in enumerate(rows.features) if f.image and not f.image.black]
    for j in unknown:
        rows = with_range(rows, j, _USUAL_RANGES[0])
    tried = np.unique(np.linspace(0, len(rows) - 1, _TRIED_IMAGES).astype(int))
    if not unknown:
        return rows
    score = bind(rows[tried[:3]])
    for j in unknown:
        image = rows.features[j].image
        assert image
        ranges = _USUAL_RANGES[: 4 if image.shape[2] == 3 else 3]
        chunks = np.array_split(tried, -(-len(tried) // 16))
        answers = [
            np.concatenate([score(with_range(rows[c], j, own)) for c in chunks]) for own in ranges
        ]
        rows = with_range(rows, j, ranges[_best(answers, labels and labels.values[tried, 0])])
    return rows


def _best(answers: list[Array], labels: Any) -> int:
    answers = [np.nan_to_num(own) for own in answers]
    if all(own.min() >= 0 and own.max() <= 1 for own in answers):
        answers = list(map(logit, answers))
    known = np.zeros(len(answers[0]), bool) if labels is None else ~np.isnan(labels)
    measured = known.any() and answers[0].shape[1] == 1 and len(np.unique(labels[known])) > 2
    usual = labels[known].std() if measured else _USUAL_SPREAD
    best = int(
        np.argmin([abs(np.log(own.std(axis=0).mean() / usual + 1e-9)) for own in answers[:2]])
    )
    if known.sum() < _TRIED_IMAGES // 4:
        return best
    if measured:
        return int(np.argmin([np.abs(own[known, 0] - labels[known]).mean() for own in answers]))
    fits = [_agreement(own[known], labels[known]) for own in answers]
    return int(np.argmax(fits)) if max(fits) > fits[best] + 0.08 else best


def _agreement(scores: Array, labels: Array) -> float:
    """The share of rows that get the class that most rows of their label get, and no other's."""
    decisions = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0
    paired: dict[Any, Any] = {}
    agreeing = 0
    for (label, decision), count in Counter(zip(labels, decisions, strict=True)).most_common():
        if label not in paired and decision not in paired.values():
            paired[label], agreeing = decision, agreeing + count
    return agreeing / len(labels)


def describe_text(
    sheet: Sheet,
    name: str,
    tensor: TensorInput | None,
    declared: TextInput | None,
    options: Options,
) -> TextInput:
    text = declared or TextInput(_form(sheet, name, tensor))
    if text.form != "string" and tensor and tensor.shape:
        text = replace(text, length=tensor.shape[0] or 0)
    if text.form == "ids":
        words = tuple(read_lines(Path(options.vocabulary))) if options.vocabulary else ()
        marked = next((id for id, word in enumerate(words) if is_unknown_mark(word)), 1)
        unknown = marked if options.unknown_id is None else options.unknown_id
        text = replace(text, vocabulary=words, unknown=unknown, padding=options.padding_id)
    documents = to_items(sheet, name, Feature(name, "text", text=text))
    some = documents[:: max(1, len(documents) // _COUNTED_TEXTS)]
    if text.form == "ids":
        ends = [(own[0] == text.padding) - (own[-1] == text.padding) for own in some if own]
        text = replace(text, pads_first=sum(ends) > 0)
    elif not text.vocabulary:
        # A word of one text alone is as new to the model as those that live texts will bring.
        counts = Counter(word for own in some for word in dict.fromkeys(text.words(own)))
        words = tuple(word for word, count in counts.most_common(_MOST_WORDS) if count > 1)
        text = replace(text, vocabulary=words)
    if not text.length and text.form != "string":
        text = replace(text, length=max(map(len, documents)))
    elif not text.length and declared:
        longest = max(len(text.words(own)) for own in documents)
        text = replace(text, length=min(MAX_TOKENS, max(64, 2 * longest)))
    return text


def _form(sheet: Sheet, name: str, tensor: TensorInput | None) -> Any:
    if tensor:
        return (
            "ids"
            if tensor.dtype != "string"
            else "string"
            if tensor.shape in ((), (1,))
            else "tokens"
        )
    first = sheet.first(name)
    if not isinstance(first, list | np.ndarray):
        return "string"
    return "tokens" if any(isinstance(token, str) for token in first) else "ids"
