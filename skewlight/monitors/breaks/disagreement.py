"""Find a feature that no longer agrees with the rest of its row.

Two swapped codes or a broken join can leave a feature's own histogram as it was. They show in the
scores of the feature's pairs (`stats/agreement.py`). The state keeps each recent block's mean score
for each pair.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.breaks.comparisons import STARTS
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.state import DetectorState, Disagreement
from skewlight.schema.arrays import Array
from skewlight.stats import agreement
from skewlight.stats.bins import BINS, FIRST_VALUE
from skewlight.stats.changes import DISTANCE, PEAK, SHAPE, measure_changes
from skewlight.stats.constants import AGREEMENT_COMPARISONS, BLOCK_EVENTS, RECENT_BLOCKS
from skewlight.stats.g_test import FAMILIES, largest_value_deviance

_STORED_TYPE = "<f2"
_KEPT_BLOCKS = max(map(sum, AGREEMENT_COMPARISONS))


class _Falls(NamedTuple):
    """How far each pair's latest scores have fallen. The arrays' last axis runs over the pairs."""

    bases: Array
    sizes: Array
    errors: Array
    #: Whether a fall is more than chance and the reference's swings explain.
    are_large: Array


def find_disagreements(
    observation: Observation, broken_tracks: Collection[int]
) -> tuple[list[Shift], DetectorState]:
    """The disagreements that hold, and the state to carry over to the next block.

    The counts have shown the `broken_tracks` to be broken. Their pairs are left out.
    """
    pairs = observation.model.bundle.reference.pairs
    state = observation.state
    if not len(pairs.columns):
        return [], state
    binned = observation.history.binned
    latest = score_block(observation.model, binned[-1] if binned else None)
    scores = _after_stored(state, [latest])
    # What was scored while a feature was broken is no base for later blocks either.
    scores[:, np.isin(pairs.columns, list(broken_tracks)).any(axis=1)] = np.nan
    known = []
    for disagreement in state.disagreements:
        if disagreement.track in broken_tracks:
            continue
        if _has_ended(observation, disagreement, scores):
            scores[:, (pairs.columns == disagreement.track).any(axis=1)] = np.nan
        else:
            known.append(disagreement)
    is_explained = np.isin(pairs.columns, [entry.track for entry in known]).any(axis=1)
    if new := _find_new(observation, np.where(is_explained, np.nan, scores)):
        known.append(new)
    shifts = [
        _as_shift(observation, entry, scores)
        for entry in known
        if not _is_accepted(observation, entry)
        and state.cleared_at(entry.track) < observation.history.now
    ]
    stored = scores.astype(_STORED_TYPE).tobytes()
    return shifts, replace(state, pair_scores=stored, disagreements=tuple(known))


def score_block(model: MonitoredModel, events: Array | None) -> Array:
    """Each pair's mean score in these binned events. It is NaN where it is not known."""
    pairs = model.bundle.reference.pairs
    if events is None or not len(pairs.columns):
        return np.full(len(pairs.columns), np.nan)
    first, second = pairs.columns.T
    bins = events["bins"]
    by_row = pairs.tables[np.arange(len(first)), bins[:, first], bins[:, second]]
    return agreement.mean_of_known(by_row.astype(np.float32), axis=0)


def with_scores(state: DetectorState, latest: Array) -> DetectorState:
    """The state after a block in which nothing disagrees."""
    if not len(latest):
        return state
    return replace(state, pair_scores=_after_stored(state, [latest]).astype(_STORED_TYPE).tobytes())


def may_disagree(observation: Observation, scores: Sequence[Array]) -> list[int]:
    """The blocks with a large fall. `scores` are those of the latest block and of later ones."""
    if not len(scores[0]):
        return []
    # Rounded as when they are stored, the scores are the same wherever a round begins.
    series = _after_stored(observation.state, scores).astype(_STORED_TYPE).astype(float)
    by_block = sliding_window_view(series, _KEPT_BLOCKS, axis=0).swapaxes(1, 2)
    are_large = [
        _measure_falls(observation.model, by_block, row, haste=1).are_large
        for row, (_, _, before) in enumerate(AGREEMENT_COMPARISONS)
        if before
    ]
    return list(observation.history.now + np.flatnonzero(np.any(are_large, axis=(0, 2))))


def _after_stored(state: DetectorState, later: Sequence[Array]) -> Array:
    """The stored scores but for the oldest, and then these. The shape is (blocks, pairs)."""
    shape = _KEPT_BLOCKS, len(later[0])
    stored = np.frombuffer(state.pair_scores, _STORED_TYPE)
    earlier = stored.reshape(shape) if len(stored) else np.full(shape, np.nan)
    return np.concatenate([earlier[1:], later], dtype=float)


def _measure_falls(model: MonitoredModel, scores: Array, row: int, haste: float) -> _Falls:
    """Make one of the AGREEMENT_COMPARISONS. `scores` has the shape (..., blocks, pairs)."""
    pairs = model.bundle.reference.pairs
    window, gap, before = AGREEMENT_COMPARISONS[row]
    past = scores[..., -window - gap - before : -window - gap, :]
    base_blocks = (~np.isnan(past)).sum(axis=-2) if before else np.inf
    bases = pairs.means
    if before:
        bases = np.nansum(past, axis=-2) / np.maximum(base_blocks, 1)
        # A score that falls back to that of the reference is no fault.
        bases = np.where(base_blocks >= window // 2, np.minimum(bases, pairs.means), np.nan)
    sizes = np.nan_to_num(bases - scores[..., -window:, :].mean(axis=-2))
    errors = pairs.spreads * np.sqrt((1 / window + 1 / np.maximum(base_blocks, 1)) / BLOCK_EVENTS)
    # A reference that is too short for a comparison lends the swing of its windows.
    swings = np.maximum(pairs.swings[:, row], pairs.swings[:, -1] * (row > 0))
    limits = np.maximum(
        np.sqrt(model.confirmation_limit) * errors + constants.DISAGREEMENT_SWINGS * haste * swings,
        constants.SMALLEST_DISAGREEMENT[row] * pairs.spreads,
    )
    return _Falls(bases, sizes, errors, sizes > limits)


def _find_new(observation: Observation, scores: Array) -> Disagreement | None:
    model = observation.model
    block_errors = model.bundle.reference.pairs.spreads / np.sqrt(BLOCK_EVENTS)
    is_early = observation.history.now <= constants.START_BLOCKS
    for row, lengths in enumerate(AGREEMENT_COMPARISONS):
        window, gap, before = lengths
        if not (before or is_early):
            continue
        past = scores[: -window - gap]
        haste = observation.haste(window)
        bases, falls, errors, are_large = _measure_falls(model, scores, row, haste)
        chance = np.sqrt(model.confirmation_limit) * errors
        factor = constants.DISAGREEMENT_SWINGS * haste
        fallen = np.flatnonzero(are_large)
        for pair in fallen[np.argsort(-(falls / errors)[fallen])]:
            live_swing = agreement.largest_change(past[:, pair], lengths, block_errors[pair])
            # A fall in one or two blocks alone is a burst of unusual rows.
            lasts = np.median(bases[pair] - scores[-window:, pair]) > falls[pair] / 2
            is_unusual = falls[pair] > chance[pair] + factor * live_swing * bool(before)
            if lasts and is_unusual and _is_dependable(observation, pair, window):
                return _blame(observation, int(pair), scores, bases, falls / errors, window + gap)
    return None


def _is_dependable(observation: Observation, pair: int, window: int) -> bool:
    """Whether the pair's relation can be relied on. A loose one holds only where it was measured.

    So it says nothing about a number that follows the seasons or has moved since.
    """
    model = observation.model
    pairs = model.bundle.reference.pairs
    if pairs.spans[pair] >= constants.TIGHT_RELATION * pairs.spreads[pair]:
        return True
    tracks = pairs.columns[pair]
    numbers = tracks[~model.bundle.binner.categorical[tracks]]
    live = observation.history.counts(observation.history.window_start(window))[ALL, numbers]
    sizes, _ = measure_changes(
        live, model.training.counts[ALL, numbers], model.bundle.binner.gaps[numbers]
    )
    swings = model.habits.swings[ALL, numbers, STARTS[1].row, SHAPE]
    return bool((np.maximum(sizes[:, SHAPE], swings) < constants.SETTLED_CHANGE).all())


def _blame(
    observation: Observation, pair: int, scores: Array, bases: Array, falls: Array, reach: int
) -> Disagreement:
    """Of the pair's two features, take the one whose other pairs and own values changed more.

    `falls` has each pair's fall in standard errors. The change began within `reach` blocks.
    """
    history = observation.history
    columns = observation.model.bundle.reference.pairs.columns
    shortfalls = np.nan_to_num(bases[pair] - scores[::-1, pair][: min(reach, history.now)])
    blocks = 1 + int((np.cumsum(shortfalls) / np.sqrt(1 + np.arange(len(shortfalls)))).argmax())
    onset = history.now - blocks
    live = history.counts(onset)[ALL]
    before = observation.normal.counts[ALL]
    if onset >= RECENT_BLOCKS:
        before = history.counts(max(onset - 2 * RECENT_BLOCKS, 0), onset)[ALL]

    def evidence(track: int) -> float:
        swing = observation.model.habits.swings[ALL, track, 1, PEAK:DISTANCE].max()
        own_change = largest_value_deviance(live[track], before[track])
        own_change /= 1 + live[track].sum() * swing**2
        # A sound feature may have shifted at the same time, so its own change counts only so far.
        own_change = min(own_change, falls[pair] ** 2 * constants.OWN_CHANGE_WEIGHT)
        return own_change + float((np.maximum(falls, 0) ** 2) @ (columns == track).any(axis=1))

    track = max(columns[pair].tolist(), key=evidence)
    return Disagreement(
        track=track,
        pair=pair,
        onset=onset,
        base_score=float(bases[pair]),
        fall=float(shortfalls[:blocks].mean()),
        base=before[track].astype(float).tolist(),
        normal_events=float(observation.normal.counts[ALL, track].sum()),
    )


def _is_accepted(observation: Observation, disagreement: Disagreement) -> bool:
    return observation.normal.has_changed(ALL, disagreement.track, disagreement.normal_events)


def _has_ended(observation: Observation, disagreement: Disagreement, scores: Array) -> bool:
    latest = scores[-constants.AGREEING_BLOCKS :, disagreement.pair].mean()
    is_back = disagreement.base_score - latest < disagreement.fall * constants.AGREEING_SHARE
    return bool(is_back)


def _as_shift(observation: Observation, disagreement: Disagreement, scores: Array) -> Shift:
    pairs = observation.model.bundle.reference.pairs
    latest = agreement.mean_of_known(scores[-RECENT_BLOCKS:, disagreement.pair], axis=0)
    fall = np.fmax(disagreement.fall, disagreement.base_score - latest)
    share = float(min(fall / pairs.spans[disagreement.pair], 1))
    (partner,) = set(pairs.columns[disagreement.pair].tolist()) - {disagreement.track}
    return Shift(
        scope=ALL,
        track=disagreement.track,
        changed_bins=np.arange(BINS) >= FIRST_VALUE,
        share_change=share,
        families=np.arange(len(FAMILIES)) == FIRST_VALUE,
        onset=max(disagreement.onset, observation.state.cleared_at(disagreement.track)),
        window=RECENT_BLOCKS,
        has_ended=False,
        base=np.array(disagreement.base),
        is_step=True,
        keeps_order=True,
        partner=partner,
    )
