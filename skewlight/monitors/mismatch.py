"""Served predictions that the bundle's model does not give for the logged features."""

import numpy as np

from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.mismatch_causes import name_cause
from skewlight.schema.times import format_time

#: A probability may be served with two decimals; a value, rounded to this share of its spread.
_ROUNDED_PROBABILITY, _ROUNDED_VALUE = 0.0051, 0.01
_FEWEST_ROWS = 5
_WINDOWS = (8, 64)


def check_mismatch(context: Context) -> list[Finding]:
    history, output = context.history, context.bundle.output
    spread = float(context.distributions.prediction_spread)
    for window in _WINDOWS:
        if history.now % (window // 4):
            continue
        sample = history.sample(max(history.now - window, context.memory.cleared.get(-1, 0)))
        sample = sample[sample.faithful & ~np.isnan(sample.served[:, 0])]
        gaps = np.abs(output.predictions(sample.scores.astype(float)) - sample.served).max(axis=1)
        tolerance = _ROUNDED_PROBABILITY if output.classes else _ROUNDED_VALUE * spread
        differs = gaps > tolerance
        if differs.sum() < _FEWEST_ROWS:
            continue
        first, last = np.flatnonzero(differs)[[0, -1]]
        if history.now - sample.blocks[last] > window // 2:
            continue
        weights = sample.weights[first:] / sample.weights[first:].sum()
        share, gap = float(weights @ differs[first:]), float(weights @ (gaps * differs)[first:])
        needed, onset = context.policy.tolerance("floor"), int(sample.blocks[first]) - 1
        since = history.time(onset)
        cause = name_cause(context.bundle, sample[differs], tolerance, context.events_of)
        return [
            Finding(
                kind="mismatch",
                severity="page" if gap / spread >= needed else "notice",
                rank=Rank.PARTIAL,
                summary=(
                    f"Since {wording.moment(since)}, {wording.percent(share)} of served "
                    "predictions "
                    "are not what the bundle's model gives for the logged features; they differ "
                    "by "
                    f"{gap / share:.2g} on average. {cause}"
                ),
                effect=gap / spread,
                holds=gap / spread >= needed / 2,
                onset=onset,
                slack=window // 4,
                since=format_time(since),
                patience=window,
                track=-1,
                details={"share": share, "examples": sample.ids[differs][-3:].tolist()},
            )
        ]
    return []
