"""What changed between two versions' training data, so that a new reference hides nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.bundle.bundle import Bundle, load
from skewlight.bundle.reference import ALL
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.kinds import media_kind
from skewlight.stats import bins, skew
from skewlight.tables.columns import to_numbers, to_rows
from skewlight.tables.media_columns import read_sheet
from skewlight.tables.reading import find_column

_NOTABLE_SKEW, _NOTABLE_SHARE = 0.03, 0.05
#: In standard deviations of a gauge.
_NOTABLE_MOVE = 0.25


@dataclass(frozen=True)
class Shift:
    feature: str
    #: As the previous version's monitor would have measured it; None if it could not.
    skew: float | None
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
) -> list[Shift]:
    """The new training rows through the previous version's bins and curves, the worst first."""
    sheet = read_sheet(training_data)
    table = sheet.table
    weights = to_numbers(table, find_column(table, weight, "--weight")) if weight else None
    shifts = [
        Shift(name, None, "is new")
        for name in new.schema.names
        if name not in previous.schema.names
    ]
    for track, feature in enumerate(previous.schema.features):
        if feature.name not in new.schema.names:
            shifts.append(Shift(feature.name, None, "was dropped"))
            continue
        if feature.is_media:
            shifts += _media_shift(previous, new, track)
            continue
        try:
            values = to_rows(sheet, (feature,)).values[:, 0]
        except SkewlightError:
            shifts.append(Shift(feature.name, None, "has changed from numbers to text"))
            continue
        now = bins.shares(
            bins.count(previous.binner.bin_column(track, values)[:, None], weights)[0]
        )
        before = bins.shares(previous.reference.distributions.counts[ALL, track])
        spread, curves = (
            previous.reference.distributions.output_spread,
            previous.reference.tracks.curves[track].T,
        )
        distance = float(
            (
                skew.distances(curves, np.tile(now - before, (len(curves), 1)), spread / 8) / spread
            ).max()
        )
        notes = [
            f"{word} in {now[which].sum():.0%} of rows, before in {before[which].sum():.0%}"
            for word, which in _special_bins(feature.categorical).items()
            if abs(now[which].sum() - before[which].sum()) >= _NOTABLE_SHARE
        ]
        if notes or distance >= _NOTABLE_SKEW:
            shifts.append(
                Shift(
                    feature.name, distance, "is " + " and ".join(notes) if notes else "has shifted"
                )
            )
    return sorted(shifts, key=lambda shift: -(shift.skew or 0))


def _media_shift(previous: Bundle, new: Bundle, column: int) -> list[Shift]:
    """By the gauge whose distribution differs most between the two references."""
    feature = previous.schema.features[column]

    def distributions(bundle: Bundle) -> dict[str, tuple[Array, Array]]:
        j = bundle.schema.names.index(feature.name)
        tracks, reference = bundle.binner.aspect_tracks.get(j, []), bundle.reference
        aspects = media_kind(bundle.schema.features[j]).aspects() if tracks else []
        return {
            aspect.gauge: (
                reference.tracks.typical[track, bins.FIRST_VALUE :],
                reference.distributions.counts[ALL, track, bins.FIRST_VALUE :],
            )
            for aspect, track in zip(aspects, tracks, strict=False)
        }

    before, now = distributions(previous), distributions(new)
    moves = {}
    for gauge in before.keys() & now.keys():
        (values, counts), (new_values, new_counts) = before[gauge], now[gauge]
        mean = np.average(values, weights=counts)
        spread = np.sqrt(np.average((values - mean) ** 2, weights=counts))
        moves[gauge] = abs(np.average(new_values, weights=new_counts) - mean) / max(spread, 0.01)
    worst = max(moves, key=moves.__getitem__, default="")
    notable = moves.get(worst, 0) >= _NOTABLE_MOVE
    return [Shift(feature.name, None, f"has shifted in {worst}")] if notable else []


def _special_bins(categorical: bool) -> dict[str, Any]:
    beyond = (
        {"a new category": [bins.UNSEEN]}
        if categorical
        else {"outside the old range": bins.OUT_OF_RANGE}
    )
    return {"missing": [bins.MISSING], **beyond}
