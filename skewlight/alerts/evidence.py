"""The distributions that an alert's page shows: training against live, by value and attribution."""

from typing import Any

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.drawing.formats import number
from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding
from skewlight.schema.aspects import Aspect, aspects
from skewlight.schema.base import Array
from skewlight.stats import bins, samples

_VALUE_GROUPS, _CATEGORIES, _ATTRIBUTION_BINS = 9, 14, 13
_TAIL = 0.002


def gather_evidence(context: Context, finding: Finding) -> dict[str, Any]:
    """Empty for a finding that is not about the values in a window."""
    if finding.onset is None:
        return {}
    names = context.scope_names
    scope = names.index(finding.scope) if finding.scope in names else ALL
    track = finding.track if finding.track is not None else -1
    of_feature = 0 <= track < context.features
    track = track if of_feature else context.prediction_track
    of, attributions = finding.feature if of_feature else None, None
    if aspect := _aspect(context, finding):
        track, of = aspect[0], f"{of}: {aspect[1].gauge}"
    live = context.history.counts(min(finding.onset, context.history.now - 1))[scope, track]
    shares = bins.shares(np.array([context.distributions.counts[scope, track], live]))
    groups = (_categories if context.binner.categorical[track] else _ranges)(context, track, shares)
    groups = {"missing": [bins.MISSING], "unseen": [bins.UNSEEN]} | groups
    sums = {label: shares[:, own].sum(axis=1) for label, own in groups.items()}
    sums = {label: own for label, own in sums.items() if own.any()}
    if aspect and aspect[1].unit == "output":
        sample, where = context.reference.sample, aspect[1].summary.partition(" of ")[2]
        curve = samples.mean_by_bin(
            sample.bins[:, track], sample.summaries[:, aspect[2]], sample.weights
        )
        attributions = _through(curve, shares) | {"output": f"the explained output in {where}"}
    elif of_feature and not aspect:
        attributions = _attributions(context, track, shares)
    return {
        "events": int(live.sum()),
        "of": of,
        "values": _series(list(sums), np.array(list(sums.values())).reshape(-1, 2).T),
        "attributions": attributions,
    }


def _aspect(context: Context, finding: Finding) -> tuple[int, Aspect, int] | None:
    """For an image or a text: the track that it was told by, and that one's place in summaries."""
    every = [
        (column, track, aspect)
        for column, tracks in context.binner.aspect_tracks.items()
        for track, aspect in zip(
            tracks, aspects(context.bundle.schema.features[column]), strict=True
        )
    ]
    for place, (column, track, aspect) in enumerate(every):
        if (column, aspect.summary) == (finding.track, finding.details.get("aspect")):
            return track, aspect, place
    return None


def _series(labels: list[str], shares: Array) -> dict[str, Any]:
    training, live = shares.round(5).tolist()
    return {"labels": labels, "training": training, "live": live}


def _categories(context: Context, track: int, shares: Array) -> dict[str, list[int]]:
    """The most frequent in either, and the rest as one."""
    largest = shares.max(axis=0)
    ranked = [int(b) for b in np.argsort(-largest) if b >= bins.FIRST_VALUE and largest[b]]
    named = {wording.category(context, track, own): [own] for own in ranked[:_CATEGORIES]}
    return named | {"all others": ranked[_CATEGORIES:]}


def _ranges(context: Context, track: int, shares: Array) -> dict[str, list[int]]:
    """Neighbouring bins of about equal weight together, with those beyond training apart."""
    edges, mass = context.reference.tracks.edges[track], shares.mean(axis=0)
    inside = np.arange(bins.FIRST_INSIDE, bins.FIRST_ABOVE)
    before = (np.cumsum(mass[inside]) - mass[inside] / 2) / max(mass[inside].sum(), 1e-12)
    parts = np.minimum(before * _VALUE_GROUPS, _VALUE_GROUPS - 1).astype(int)

    def edge(bin: int) -> str:
        """Where a bin begins."""
        return wording.bound(edges[bin - bins.FIRST_VALUE - 1], edges)

    groups = {f"< {edge(bins.FIRST_INSIDE)}": list(range(bins.FIRST_VALUE, bins.FIRST_INSIDE))}
    for part in np.unique(parts[mass[inside] > 0]):
        own = inside[(parts == part) & (mass[inside] > 0)].tolist()
        low, high = edge(own[0]), edge(own[-1] + 1)
        groups.setdefault(low if low == high else f"{low} to {high}", []).extend(own)
    return groups | {f"> {edge(bins.FIRST_ABOVE)}": list(range(bins.FIRST_ABOVE, bins.BINS))}


def _attributions(context: Context, track: int, shares: Array) -> dict[str, Any]:
    """Through the feature's curve, for the output that moved most; the tails join the end bins."""
    curves = context.reference.tracks.curves[track]
    moved = np.abs((shares[1] - shares[0]) @ curves) / context.distributions.output_spread
    output = wording.output_name(context, int(moved.argmax()))
    return _through(curves[:, int(moved.argmax())].astype(float), shares) | {"output": output}


def _through(curve: Array, shares: Array) -> dict[str, Any]:
    tails = [_TAIL, 1 - _TAIL]
    low, high = np.quantile(curve, tails, weights=shares.sum(axis=0), method="inverted_cdf")
    edges = np.histogram_bin_edges([low, high], _ATTRIBUTION_BINS)
    found = np.array([np.histogram(curve.clip(low, high), edges, weights=w)[0] for w in shares])
    middles = (edges[:-1] + edges[1:]) / 2
    return _series([number(own, 2) for own in middles], found)
