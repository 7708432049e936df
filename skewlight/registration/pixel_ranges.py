"""Finding which numbers a model expects for black and for white pixels.

The user or the metadata may state the range. Arrays of floats show it by their values. For 8-bit
images nothing shows it, so the model is tried on each of the usual ranges.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skewlight.models.tensors import TensorInput
from skewlight.registration.options import Options
from skewlight.registration.sample_sizes import evenly_spaced
from skewlight.registration.vertex_metadata import InputMetadata
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import logit
from skewlight.schema.pictures import is_8_bit
from skewlight.schema.rows import Rows

#: The values of black and of white. Each is one number, or one for each channel.
PixelRange = tuple[tuple[float, ...], tuple[float, ...]]

#: An image has this range until `find_ranges` has tried the model on it.
_UNKNOWN_RANGE: PixelRange = ((), ())
_UNIT_RANGE: PixelRange = ((0,), (1,))
_BYTE_RANGE: PixelRange = ((0,), (255,))
_SIGNED_RANGE: PixelRange = ((-1,), (1,))
_IMAGENET_MEANS = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATIONS = np.array([0.229, 0.224, 0.225])
_IMAGENET_RANGE: PixelRange = (
    tuple((-_IMAGENET_MEANS / _IMAGENET_DEVIATIONS).tolist()),
    tuple(((1 - _IMAGENET_MEANS) / _IMAGENET_DEVIATIONS).tolist()),
)
#: This many images are enough to tell the ranges apart.
TRIED_IMAGES = 128
#: The images are scored in batches of this size, which bounds memory.
_IMAGES_PER_CALL = 16
#: The usual standard deviation of a logit over the images that a model was made for.
_USUAL_LOGIT_SPREAD = 1.5
#: Labels overrule the spread of the logits only if another range gains this much in accuracy.
_CLEAR_ACCURACY_GAIN = 0.08


def stated_range(options: Options, entry: InputMetadata, channels: int) -> PixelRange | None:
    """The range that --pixel-range or the metadata gives, if either does."""
    if options.pixel_range:
        return _parse_range(options.pixel_range, channels)
    domain = entry.domain
    if domain.min is not None or domain.max is not None:
        # Vertex AI's API leaves out a field that is zero.
        black = domain.min or 0
        white = domain.max or 0
        if black >= white:
            raise entry.refusal("domain", "needs a min below its max")
        return (black,), (white,)
    if domain.original_stddev:
        mean = domain.original_mean or 0
        deviation = domain.original_stddev
        original_white = 255 if max(mean, deviation) > 1 else 1
        return (-mean / deviation,), ((original_white - mean) / deviation,)
    return None


def _parse_range(text: str, channels: int) -> PixelRange:
    if text == "imagenet":
        black, white = _IMAGENET_RANGE
    else:
        try:
            pairs = [tuple(map(float, part.split(".."))) for part in text.split(",")]
            black, white = zip(*pairs, strict=True)
        except ValueError:
            black, white = _UNKNOWN_RANGE
    if len(black) not in (1, channels) or not 0 < np.subtract(white, black).min() < np.inf:
        raise SkewlightError(
            f"--pixel-range {text}: write BLACK..WHITE, such as 0..1 or -1..1, once or for "
            f"each of the {channels} channels; or imagenet."
        )
    return black, white


def range_of_arrays(arrays: list[Array], tensor: TensorInput | None) -> PixelRange:
    """The range that the images' values show. `arrays` is empty if the images are files."""
    if tensor and tensor.dtype == "uint8":
        return _BYTE_RANGE
    low = min((float(array.min()) for array in arrays), default=0)
    high = max((float(array.max()) for array in arrays), default=255)
    if high > 127 and all(map(is_8_bit, arrays)):
        # The user's code may scale 8-bit images before the model sees them.
        return _UNKNOWN_RANGE
    if low >= 0 and high <= 1:
        return _UNIT_RANGE
    if low >= -1 and high <= 1:
        return _SIGNED_RANGE
    if low >= 0 and 127 < high <= 255:
        return _BYTE_RANGE
    # A lowest value that is small beside the highest suggests that black is zero.
    black = min(low, 0) if low < high / 8 else low
    return (black,), (high,)


def find_ranges(
    rows: Rows,
    typical: Rows,
    labels: Rows | None,
    bind_scorer: Callable[[Rows], Callable[[Rows], Array]],
) -> Rows:
    """The rows, with a range for each image feature that had none, found by trying the model.

    `typical` is one row, whose values stand in for missing ones. `bind_scorer` binds the model to
    example rows, and returns the function that scores rows.
    """
    unknown_images = {
        column: feature.image
        for column, feature in enumerate(rows.features)
        if feature.image and not feature.image.black
    }
    if not unknown_images:
        return rows
    # A missing value in another feature must not stop the model from scoring the images.
    rows = rows.with_values(np.where(np.isnan(rows.values), typical.values, rows.values))
    for column in unknown_images:
        rows = _with_range(rows, column, _UNIT_RANGE)
    tried = evenly_spaced(len(rows), TRIED_IMAGES)
    batches = np.array_split(tried, math.ceil(len(tried) / _IMAGES_PER_CALL))
    tried_labels = labels.values[tried, 0] if labels else np.full(len(tried), np.nan)
    score = bind_scorer(rows[tried[:3]])
    for column, image in unknown_images.items():
        candidates = [_UNIT_RANGE, _BYTE_RANGE, _SIGNED_RANGE]
        if image.shape[2] == 3:
            candidates.append(_IMAGENET_RANGE)
        scores_by_range = [
            np.concatenate(
                [score(_with_range(rows[batch], column, candidate)) for batch in batches]
            )
            for candidate in candidates
        ]
        rows = _with_range(rows, column, candidates[_best_range(scores_by_range, tried_labels)])
    return rows


def _with_range(rows: Rows, column: int, pixel_range: PixelRange) -> Rows:
    features = list(rows.features)
    image = features[column].image
    assert image
    black, white = pixel_range
    features[column] = replace(features[column], image=replace(image, black=black, white=white))
    return replace(rows, features=tuple(features))


def _best_range(scores_by_range: list[Array], labels: Array) -> int:
    """The index of the likeliest range. The first two must be 0..1 and 0..255.

    Pixels that are 255 times too large make the logits huge, and pixels that are 255 times too
    small make them all alike. Only labels, which are NaN where unknown, tell closer ranges apart.
    """
    scores_by_range = [np.nan_to_num(scores) for scores in scores_by_range]
    if all(scores.min() >= 0 and scores.max() <= 1 for scores in scores_by_range):
        scores_by_range = [logit(scores) for scores in scores_by_range]
    is_labelled = ~np.isnan(labels)
    labels = labels[is_labelled]
    is_regression = scores_by_range[0].shape[1] == 1 and len(np.unique(labels)) > 2
    expected_spread = labels.std() if is_regression else _USUAL_LOGIT_SPREAD
    spreads = np.array([scores.std(axis=0).mean() for scores in scores_by_range[:2]])
    best_by_spread = int(np.abs(np.log(spreads / expected_spread + 1e-9)).argmin())
    if len(labels) < TRIED_IMAGES // 4:
        return best_by_spread
    labelled_scores = [scores[is_labelled] for scores in scores_by_range]
    if is_regression:
        return int(np.argmin([np.abs(scores[:, 0] - labels).mean() for scores in labelled_scores]))
    accuracies = [_matched_accuracy(scores, labels) for scores in labelled_scores]
    if max(accuracies) > accuracies[best_by_spread] + _CLEAR_ACCURACY_GAIN:
        return int(np.argmax(accuracies))
    return best_by_spread


def _matched_accuracy(scores: Array, labels: Array) -> float:
    """The accuracy after pairing labels with outputs one to one, the most frequent pairs first.

    The pairing is needed because it is not yet known which output stands for which label.

    >>> _matched_accuracy(np.array([[-1], [-1], [1], [-1]]), np.array([7, 7, 3, 3]))
    0.75
    """
    decisions = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0
    decision_of_label: dict[float, int] = {}
    correct = 0
    for (label, decision), count in Counter(zip(labels, decisions, strict=True)).most_common():
        if label not in decision_of_label and decision not in decision_of_label.values():
            decision_of_label[label] = decision
            correct += count
    return correct / len(labels)
