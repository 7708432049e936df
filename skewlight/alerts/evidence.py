"""The distributions that an alert's page shows: training against live, by value and attribution."""

from typing import Any

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.drawing.formats import number
from skewlight.monitors import constants, wording
from skewlight.monitors.aspect_curves import AspectCurves
from skewlight.monitors.findings import Finding
from skewlight.monitors.history import CountHistory
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.schema.arrays import Array
from skewlight.stats import bins, samples


def gather_evidence(
    model: MonitoredModel, history: CountHistory, finding: Finding
) -> dict[str, Any]:
    """The result is empty for a finding that is not about the values in a window."""
    if finding.onset is None:
        return {}
    bundle = model.bundle
    scope = model.scope_names.index(finding.scope) if finding.scope in model.scope_names else ALL
    live = history.counts(min(finding.onset, history.now - 1))[scope]

    def shares_of(track: int) -> Array:
        """Shape (2, BINS): in training, and live. The functions below all take these shares."""
        return bins.shares(np.array([model.training.counts[scope, track], live[track]]))

    if finding.track is None or not 0 <= finding.track < model.feature_count:
        track = model.prediction_track
        subject = None
        attributions = None
    elif (feature := model.media.get(finding.track)) and "aspect" in finding.details:
        aspect = [aspect.summary for aspect in feature.aspects].index(finding.details["aspect"])
        track = feature.tracks[aspect]
        subject = f"{finding.feature}: {feature.aspects[aspect].gauge}"
        attributions = _aspect_attributions(feature, aspect, shares_of(track))
    else:
        track = finding.track
        subject = finding.feature
        attributions = _attributions(bundle, track, shares_of(track))
    return {
        "events": int(live[track].sum()),
        "of": subject,
        "values": _values(bundle, track, shares_of(track)),
        "attributions": attributions,
    }


def _values(bundle: Bundle, track: int, shares: Array) -> dict[str, Any]:
    group_bins = _categories if bundle.binner.categorical[track] else _ranges
    groups = {"missing": [bins.MISSING], "unseen": [bins.UNSEEN]}
    groups |= group_bins(bundle, track, shares)
    sums = {label: shares[:, members].sum(axis=1) for label, members in groups.items()}
    labels = [label for label in sums if sums[label].any()]
    return _series(labels, np.array([sums[label] for label in labels]).reshape(-1, 2).T)


def _aspect_attributions(
    feature: AspectCurves, aspect: int, shares: Array
) -> dict[str, Any] | None:
    """None for an aspect whose summary is not in the output's units."""
    if feature.aspects[aspect].unit != "output":
        return None
    sample = feature.bundle.reference.sample
    summaries = sample.summaries[:, feature.summary_columns][:, aspect]
    curve = samples.mean_by_bin(sample.bins[:, feature.tracks[aspect]], summaries, sample.weights)
    place = feature.aspects[aspect].summary.partition(" of ")[2]
    return _histograms_along(curve, shares) | {"output": f"the explained output in {place}"}


def _series(labels: list[str], shares: Array) -> dict[str, Any]:
    training, live = shares.round(5).tolist()
    return {"labels": labels, "training": training, "live": live}


def _categories(bundle: Bundle, track: int, shares: Array) -> dict[str, list[int]]:
    """The most frequent in either, and the rest as one."""
    largest = shares.max(axis=0)
    ranked = [int(b) for b in np.argsort(-largest) if b >= bins.FIRST_VALUE and largest[b]]
    named = {
        wording.category(bundle, track, bin): [bin] for bin in ranked[: constants.CHART_CATEGORIES]
    }
    return named | {"all others": ranked[constants.CHART_CATEGORIES :]}


def _ranges(bundle: Bundle, track: int, shares: Array) -> dict[str, list[int]]:
    """Neighbouring bins of about equal weight together, with those beyond training apart."""
    edges = bundle.reference.tracks.edges[track]
    mass = shares.mean(axis=0)
    inside = np.arange(bins.FIRST_INSIDE, bins.FIRST_ABOVE)
    before = (np.cumsum(mass[inside]) - mass[inside] / 2) / max(mass[inside].sum(), 1e-12)
    parts = np.minimum(
        before * constants.CHART_VALUE_RANGES, constants.CHART_VALUE_RANGES - 1
    ).astype(int)

    def edge(bin: int) -> str:
        """Where a bin begins."""
        return wording.bound(edges[bin - bins.FIRST_VALUE - 1], edges)

    groups = {f"< {edge(bins.FIRST_INSIDE)}": list(range(bins.FIRST_VALUE, bins.FIRST_INSIDE))}
    for part in np.unique(parts[mass[inside] > 0]):
        members = inside[(parts == part) & (mass[inside] > 0)].tolist()
        low = edge(members[0])
        high = edge(members[-1] + 1)
        groups.setdefault(low if low == high else f"{low} to {high}", []).extend(members)
    return groups | {f"> {edge(bins.FIRST_ABOVE)}": list(range(bins.FIRST_ABOVE, bins.BINS))}


def _attributions(bundle: Bundle, track: int, shares: Array) -> dict[str, Any]:
    """Through the feature's curve, for the output that moved most; the tails join the end bins."""
    curves = bundle.reference.tracks.curves[track]
    moved = np.abs((shares[1] - shares[0]) @ curves) / bundle.reference.distributions.output_spread
    output = wording.output_name(bundle, int(moved.argmax()))
    return _histograms_along(curves[:, int(moved.argmax())].astype(float), shares) | {
        "output": output
    }


def _histograms_along(curve: Array, shares: Array) -> dict[str, Any]:
    tails = [constants.CHART_TAIL_SHARE, 1 - constants.CHART_TAIL_SHARE]
    low, high = np.quantile(curve, tails, weights=shares.sum(axis=0), method="inverted_cdf")
    edges = np.histogram_bin_edges([low, high], constants.CHART_ATTRIBUTION_BINS)
    histograms = np.array(
        [np.histogram(curve.clip(low, high), edges, weights=w)[0] for w in shares]
    )
    middles = (edges[:-1] + edges[1:]) / 2
    return _series([number(middle, 2) for middle in middles], histograms)
