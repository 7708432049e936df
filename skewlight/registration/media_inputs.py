"""Working out how a model takes its images and texts: their shape, length and vocabulary."""

import math
from collections import Counter
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from skewlight.models.tensors import TensorInput
from skewlight.registration.options import Options
from skewlight.registration.pixel_ranges import TRIED_IMAGES, range_of_arrays, stated_range
from skewlight.registration.vertex_metadata import InputMetadata
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.media import MAX_TOKENS, ImageInput, TextInput, View, is_unknown_mark
from skewlight.schema.pictures import SUFFIXES, Picture
from skewlight.tables.media_columns import Sheet, read_lines, to_items

#: The largest vocabulary that is learned from the texts. It is stored in the manifest.
_MOST_WORDS = 50_000
#: Words are counted in about this many texts, which bounds the time for a large table.
_COUNTED_TEXTS = 20_000


def holds_images(sheet: Sheet, column: str) -> bool:
    """Whether the column's first cell is an image: an array, encoded bytes, or a file's path."""
    cell = sheet.first(column)
    if isinstance(cell, np.ndarray):
        return cell.ndim >= 2
    if isinstance(cell, dict):
        return "b64" in cell or "bytes" in cell
    if isinstance(cell, str) and cell[-8:].lower().endswith(SUFFIXES):
        return (sheet.folder / cell).is_file()
    return isinstance(cell, PathLike | Picture)


def describe_image(
    sheet: Sheet, name: str, tensor: TensorInput | None, entry: InputMetadata, options: Options
) -> ImageInput:
    """How the model takes the images of column `name`. A plain function has no `tensor`."""
    if tensor and tensor.dtype == "string":
        raise SkewlightError(
            f"The model's input {tensor.name!r} takes encoded bytes, which have no gradient. "
            "Export a signature xai_model that takes pixels, and name its input with --metadata."
        )
    pictures = to_items(sheet, name, Feature(name, "image"))
    pictures = pictures[:: max(1, len(pictures) // TRIED_IMAGES)]
    try:
        shape, channels_first = _image_shape(tensor, pictures[0])
        arrays = [array for array in (picture.array for picture in pictures) if array is not None]
    except SkewlightError as error:
        raise SkewlightError(f"Feature {name!r} {error}.") from None
    black, white = stated_range(options, entry, shape[2]) or range_of_arrays(arrays, tensor)
    view = entry.visualization.view if entry.visualization else View()
    return ImageInput(shape, black, white, channels_first, options.resize, view)


def _image_shape(tensor: TensorInput | None, picture: Picture) -> tuple[tuple[int, int, int], bool]:
    """Height, width and channels, and whether the model has the channels first.

    The picture supplies the sizes that the tensor leaves open.
    """
    declared = tensor.shape if tensor else ()
    if len(declared) > 3:
        raise SkewlightError(f"goes into a tensor of shape {declared}, which is no image")
    channels_first = (
        len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 2, 3, 4)
    )
    wanted = _channels_last(declared, channels_first)
    if len(wanted) == 3 and None not in wanted:
        return (wanted[0], wanted[1], wanted[2]), channels_first
    actual = picture.shape()
    actual = _channels_last(actual, channels_first and actual[0] == wanted[2])
    if len(wanted) == 3 and len(actual) == 3:
        shape = (wanted[0] or actual[0], wanted[1] or actual[1], wanted[2] or actual[2])
        return shape, channels_first
    # The tensor or the picture is flat, so only the number of values is known.
    size = tensor.width if tensor else math.prod(actual)
    if len(actual) == 3 and size % (actual[0] * actual[1]) == 0:
        return (actual[0], actual[1], size // (actual[0] * actual[1])), False
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if side**2 * channels == size:
            return (side, side, channels), False
    raise SkewlightError(f"has {size} numbers, which make no square: give it with rows and columns")


def _channels_last(shape: tuple[Any, ...], channels_first: bool) -> tuple[Any, ...]:
    """The shape with its channels at the end. A shape without channels gets one."""
    return (*shape[1:], shape[0]) if channels_first else (*shape, 1)[:3]


def describe_text(
    sheet: Sheet,
    name: str,
    tensor: TensorInput | None,
    declared: TextInput | None,
    options: Options,
) -> TextInput:
    """How the model takes the texts of column `name`. `declared` is what the model itself says."""
    text = declared or TextInput(_text_form(sheet, name, tensor))
    if text.form != "string" and tensor and tensor.shape:
        text = replace(text, length=tensor.shape[0] or 0)
    if text.form == "ids":
        text = _with_id_options(text, options)
    documents = to_items(sheet, name, Feature(name, "text", text=text))
    sample = documents[:: max(1, len(documents) // _COUNTED_TEXTS)]
    if text.form == "ids":
        padded_starts = sum(ids[0] == text.padding for ids in sample if ids)
        padded_ends = sum(ids[-1] == text.padding for ids in sample if ids)
        text = replace(text, pads_first=padded_starts > padded_ends)
    elif not text.vocabulary:
        # A word that occurs in one text only counts as unknown. The reference then has about as
        # many unknown words as live texts will bring.
        counts = Counter(
            word for document in sample for word in dict.fromkeys(text.words(document))
        )
        words = tuple(word for word, count in counts.most_common(_MOST_WORDS) if count > 1)
        text = replace(text, vocabulary=words)
    if not text.length and text.form != "string":
        text = replace(text, length=max(map(len, documents)))
    elif not text.length and declared:
        longest = max(len(text.words(document)) for document in documents)
        text = replace(text, length=min(MAX_TOKENS, max(64, 2 * longest)))
    return text


def _with_id_options(text: TextInput, options: Options) -> TextInput:
    """Add the vocabulary, and the ids that stand for an unknown word and for padding."""
    words = tuple(read_lines(Path(options.vocabulary))) if options.vocabulary else ()
    unknown_id = options.unknown_id
    if unknown_id is None:
        unknown_id = next((index for index, word in enumerate(words) if is_unknown_mark(word)), 1)
    return replace(text, vocabulary=words, unknown=unknown_id, padding=options.padding_id)


def _text_form(
    sheet: Sheet, name: str, tensor: TensorInput | None
) -> Literal["string", "tokens", "ids"]:
    if tensor and tensor.dtype != "string":
        return "ids"
    if tensor:
        return "string" if tensor.shape in ((), (1,)) else "tokens"
    cell = sheet.first(name)
    if not isinstance(cell, list | np.ndarray):
        return "string"
    return "tokens" if any(isinstance(token, str) for token in cell) else "ids"
