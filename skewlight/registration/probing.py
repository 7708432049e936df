"""Asking the model, at registration, what each value of each feature does."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skewlight.explainers.explainer import Explainer
from skewlight.schema.base import Array
from skewlight.schema.features import MAX_MAGNITUDE, Feature
from skewlight.schema.kinds import stand_ins
from skewlight.schema.rows import Rows, concatenate
from skewlight.stats.bins import BINS, FIRST_ABOVE, FIRST_INSIDE, UNSEEN

_CELLS_PER_CALL = 1 << 22
_RELATIVE_SLACK = 0.02


def unseen_category(feature: Feature) -> str:
    if feature.storage == "text":
        return "(unseen category)"
    return str(int(max(map(float, feature.categories), default=0)) + 1)


def tolerates(score: Callable[[Rows], Array], rows: Rows) -> bool:
    """Whether the model gives a finite answer for each of these rows."""
    try:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(score(rows)).all())
    except Exception:
        # Each framework refuses in its own way.
        return False


def with_column(rows: Rows, column: int, values: Array | float) -> Rows:
    """The rows with one feature replaced. The code just past the categories is an unseen one."""
    changed = replace(rows, values=rows.values.copy())
    changed.values[:, column] = values
    feature = rows.features[column]
    return (
        replace(changed, unseen={column: (unseen_category(feature),)})
        if feature.categorical
        else changed
    )


def category_effects(
    explainer: Explainer, backgrounds: Rows, column: int, contrast: Array
) -> Array:
    """The mean output for each category of a feature."""
    codes = np.arange(len(backgrounds.features[column].categories))
    count = max(2, min(len(backgrounds), 8192 // max(len(codes), 1)))
    size = max(1, _CELLS_PER_CALL // (count * len(explainer.model.owner)))
    effects = [np.empty(0)]
    for start in range(0, len(codes), size):
        own = codes[start : start + size]
        rows = backgrounds[np.tile(np.arange(count) % len(backgrounds), len(own))]
        scores = explainer.scores(with_column(rows, column, np.repeat(own, count)))
        effects.append((scores @ contrast).reshape(len(own), count).mean(axis=1))
    return np.concatenate(effects)


def probe_rows(explainer: Explainer, typical: Array) -> Rows:
    """Row b has every feature at the typical value of its bin b, as far as the model takes it."""
    features = explainer.schema.features
    values = np.clip(typical[: len(features)].T, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    baselines = explainer.baselines[np.zeros(BINS, int)]
    baselines = replace(baselines, media=stand_ins(features, blank=False))
    baselines.values[:, explainer.schema.media] = 0
    unseen: dict[int, tuple[str, ...]] = {}
    for j, feature in enumerate(features):
        if feature.is_media:
            values[:, j] = baselines.values[:, j]
        elif feature.categorical:
            values[UNSEEN, j], unseen[j] = len(feature.categories), (unseen_category(feature),)
        elif not tolerates(explainer.scores, with_column(baselines, j, values[:, j])):
            # A logarithm, say. Live values out there are set aside and counted as such.
            values[:, j] = np.clip(
                values[:, j], values[FIRST_INSIDE, j], values[FIRST_ABOVE - 1, j]
            )
    return explainer.acceptable(Rows(features, values, unseen, baselines.media))[0]


class _Prober:
    """Rows are encoded once and mixed after."""

    def __init__(self, explainer: Explainer, backgrounds: Rows, probes: Rows, contrast: Array):
        self._owner, self._contrast = explainer.model.owner, contrast
        both = explainer.acceptable(concatenate([backgrounds, probes]))[0]
        self._encoded = explainer.model.encode(both)
        self._own, self._probed = np.split(self._encoded.matrix, [len(backgrounds)])
        self._before = self._encoded.score(self._own) @ contrast
        self._size = min(len(probes), max(1, _CELLS_PER_CALL // self._own.size))
        self._mixed = np.repeat(self._own[None], self._size, axis=0)

    def changes(self, feature: int, chosen: Array) -> Array:
        """Of shape (chosen probes, backgrounds, outputs)."""
        columns, mixed, after = np.flatnonzero(self._owner == feature), self._mixed, []
        for start in range(0, len(chosen), self._size):
            part = chosen[start : start + self._size]
            mixed[: len(part), :, columns] = self._probed[part][:, None, columns]
            scores = self._encoded.score(mixed[: len(part)].reshape(-1, self._own.shape[1]))
            after.append((scores @ self._contrast).reshape(len(part), len(self._own), -1))
        mixed[:, :, columns] = self._own[:, columns]
        change = np.nan_to_num(np.concatenate(after) - self._before, posinf=0, neginf=0)
        return np.clip(change, -1e30, 1e30)


def responses(
    explainer: Explainer,
    mixes: Rows,
    backgrounds: Rows,
    probes: Rows,
    contrast: Array,
    slack: Array | None,
    advance: Callable[[], None],
) -> tuple[Array, Array]:
    """The change in output when one feature of a row takes each probe row's value.

    Returns its mean over `mixes`, of shape (features, probes, outputs), and all of it for the
    backgrounds, (features, backgrounds, probes, outputs). With a `slack` for each output, the
    backgrounds skip the numbers at which straight lines between the others fit the mixes that well.
    """
    of_mixes, of_backgrounds = (
        _Prober(explainer, r, probes, contrast) for r in (mixes, backgrounds)
    )
    shape = len(probes), contrast.shape[1]
    means = np.zeros((len(probes.features), *shape), np.float32)
    whole = np.zeros((len(means), len(backgrounds), *shape), np.float32)
    for j, feature in enumerate(probes.features):
        if not feature.is_media:
            values, distinct, inverse = np.unique(probes.values[:, j], True, True)
            found = of_mixes.changes(j, distinct)
            means[j] = found.mean(axis=1)[inverse]
            if slack is None or feature.categorical:
                changes = of_backgrounds.changes(j, distinct)
            else:
                knots = _knots(values, found, slack)
                changes = _between(values, knots, of_backgrounds.changes(j, distinct[knots]))
            whole[j] = changes[inverse].transpose(1, 0, 2)
        advance()
    return means, whole


def _knots(values: Array, changes: Array, slack: Array) -> Array:
    """A mask over ascending values. A stretch is halved until its straight line fits."""
    knots = np.isnan(values)
    knots[[0, *np.flatnonzero(~knots)[-1:]]] = True
    allowed = slack + _RELATIVE_SLACK * np.abs(changes).mean(axis=1)
    while True:
        missed = np.abs(_between(values, knots, changes[knots]) - changes).mean(axis=1) > allowed
        ends, stretches = np.flatnonzero(knots), np.cumsum(knots)[missed.any(axis=1) & ~knots]
        if not len(stretches):
            return knots
        knots[(ends[stretches - 1] + ends[stretches]) // 2] = True


def _between(values: Array, knots: Array, at_knots: Array) -> Array:
    """Changes at every value, on straight lines between those at the knots."""
    left = np.cumsum(knots) - 1
    right, places = left + ~knots, values[knots]
    share = np.zeros(len(values))
    np.divide(values - places[left], places[right] - places[left], share, where=~knots)
    return at_knots[left] + share[:, None, None] * (at_knots[right] - at_knots[left])
