"""Comparing a new version's training data with the previous version's reference.

A fault that is in the new training data becomes part of the new reference, and the monitor will no
longer see it. Registration therefore tells the user which features have changed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.bundle.bundle import Bundle, load
from skewlight.bundle.reference import ALL
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.kinds import media_kind
from skewlight.stats import bins, skew
from skewlight.tables.columns import to_numbers, to_rows
from skewlight.tables.media_columns import Sheet, read_sheet
from skewlight.tables.reading import find_column

#: A feature is reported from this skew on, in standard deviations of the output.
_NOTABLE_SKEW = 0.03
#: It is also reported if its share of missing, unseen or out-of-range values moves this much.
_NOTABLE_SHARE = 0.05
#: An image or a text is reported if the mean of a gauge moves this many standard deviations.
_NOTABLE_GAUGE_MOVE = 0.25


@dataclass(frozen=True)
class FeatureChange:
    """How one feature differs between the training data of two versions."""

    feature: str
    #: The skew that the previous version's monitor would have measured, if it could.
    skew: float | None
    #: The rest of a sentence that starts with the feature's name, such as "is new".
    note: str


def find_previous(bundle: Bundle) -> Bundle | None:
    """The newest other bundle of the same model in the same folder."""
    manifests = [
        path
        for path in bundle.folder.parent.glob("*/manifest.json")
        if path.parent != bundle.folder
    ]
    for path in sorted(manifests, key=lambda path: path.stat().st_mtime, reverse=True):
        other = _load_if_bundle(path.parent)
        if other and other.name == bundle.name and other.version != bundle.version:
            return other
    return None


def _load_if_bundle(folder: Path) -> Bundle | None:
    try:
        return load(folder)
    except (SkewlightError, OSError):
        return None


def compare(
    previous: Bundle, new: Bundle, training_data: Any, weight: str | None = None
) -> list[FeatureChange]:
    """The features that have changed notably, the largest skew first.

    `training_data` is the new version's table, and `weight` names its column of weights.
    """
    sheet = read_sheet(training_data)
    table = sheet.table
    weights = to_numbers(table, find_column(table, weight, "--weight")) if weight else None
    changes = [
        FeatureChange(name, None, "is new")
        for name in new.schema.names
        if name not in previous.schema.names
    ]
    for column, feature in enumerate(previous.schema.features):
        change: FeatureChange | None
        if feature.name not in new.schema.names:
            change = FeatureChange(feature.name, None, "was dropped")
        elif feature.is_media:
            change = _media_change(previous, new, feature.name)
        else:
            change = _value_change(previous, column, sheet, weights)
        if change:
            changes.append(change)
    return sorted(changes, key=lambda change: -(change.skew or 0))


def _value_change(
    previous: Bundle, column: int, sheet: Sheet, weights: Array | None
) -> FeatureChange | None:
    """Measure the new values with the previous version's bins and attribution curves."""
    feature = previous.schema.features[column]
    try:
        values = to_rows(sheet, (feature,)).values[:, 0]
    except SkewlightError:
        return FeatureChange(feature.name, None, "has changed from numbers to text")
    new_bins = previous.binner.bin_column(column, values)
    new_shares = bins.shares(bins.count(new_bins[:, None], weights)[0])
    old_shares = bins.shares(previous.reference.distributions.counts[ALL, column])
    spread = previous.reference.distributions.output_spread
    curves = previous.reference.tracks.curves[column].T
    share_changes = np.tile(new_shares - old_shares, (len(curves), 1))
    largest_skew = float((skew.distances(curves, share_changes, spread / 8) / spread).max())
    phrases = []
    for description, special_bins in _special_bins(feature.categorical).items():
        new_share = new_shares[special_bins].sum()
        old_share = old_shares[special_bins].sum()
        if abs(new_share - old_share) >= _NOTABLE_SHARE:
            phrases.append(f"{description} in {new_share:.0%} of rows, before in {old_share:.0%}")
    if phrases:
        return FeatureChange(feature.name, largest_skew, "is " + " and ".join(phrases))
    if largest_skew >= _NOTABLE_SKEW:
        return FeatureChange(feature.name, largest_skew, "has shifted")
    return None


def _special_bins(categorical: bool) -> dict[str, Any]:
    """The indexes of the bins that a note names, by the words for them."""
    if categorical:
        return {"missing": [bins.MISSING], "a new category": [bins.UNSEEN]}
    return {"missing": [bins.MISSING], "outside the old range": bins.OUT_OF_RANGE}


def _media_change(previous: Bundle, new: Bundle, name: str) -> FeatureChange | None:
    """Name the gauge, such as brightness, whose mean differs most between the two references."""
    old_histograms = _gauge_histograms(previous, name)
    new_histograms = _gauge_histograms(new, name)
    moves = {}
    for gauge in old_histograms.keys() & new_histograms.keys():
        old_values, old_counts = old_histograms[gauge]
        new_values, new_counts = new_histograms[gauge]
        old_mean = np.average(old_values, weights=old_counts)
        new_mean = np.average(new_values, weights=new_counts)
        spread = np.sqrt(np.average((old_values - old_mean) ** 2, weights=old_counts))
        moves[gauge] = abs(new_mean - old_mean) / max(spread, 0.01)
    most_moved = max(moves, key=lambda gauge: moves[gauge], default="")
    if moves.get(most_moved, 0) >= _NOTABLE_GAUGE_MOVE:
        return FeatureChange(name, None, f"has shifted in {most_moved}")
    return None


def _gauge_histograms(bundle: Bundle, name: str) -> dict[str, tuple[Array, Array]]:
    """For each gauge of an image or a text, the typical value and the count of each bin."""
    column = bundle.schema.names.index(name)
    tracks = bundle.binner.aspect_tracks.get(column, [])
    aspects = media_kind(bundle.schema.features[column]).aspects() if tracks else []
    return {
        aspect.gauge: (
            bundle.reference.tracks.typical[track, bins.FIRST_VALUE :],
            bundle.reference.distributions.counts[ALL, track, bins.FIRST_VALUE :],
        )
        for aspect, track in zip(aspects, tracks, strict=False)
    }
