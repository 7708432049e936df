"""Measuring how the model's output responds when one feature of a row is replaced.

The results go into the reference, so that the monitor can estimate the effect of a change without
running the model. A *background* is a row whose feature is replaced. A *probe* is a row that
supplies the new value. A *contrast* is a matrix that turns scores into the watched outputs.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skewlight.explainers.explainer import Explainer
from skewlight.schema.arrays import Array
from skewlight.schema.features import MAX_MAGNITUDE, Feature
from skewlight.schema.kinds import placeholder_media
from skewlight.schema.rows import Rows, concatenate
from skewlight.stats.bins import BINS, FIRST_ABOVE, FIRST_INSIDE, UNSEEN

#: The model is given about this many encoded values at a time, which bounds memory.
_CELLS_PER_CALL = 1 << 22
#: Besides the absolute slack, interpolation may be off by this share of the change itself.
_RELATIVE_SLACK = 0.02
#: The categories of a feature share about this many evaluations, but each gets at least two.
_CATEGORY_EVALUATIONS = 8192


def unseen_category(feature: Feature) -> str:
    """A made-up category of the feature's type that is not among its categories."""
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
    if feature.categorical:
        return replace(changed, unseen={column: (unseen_category(feature),)})
    return changed


def category_effects(
    explainer: Explainer, backgrounds: Rows, column: int, contrast: Array
) -> Array:
    """The partial dependence (Friedman, 2001) of one output on a categorical feature.

    `contrast` has shape (scores,), and the result has shape (categories,).
    """
    codes = np.arange(len(backgrounds.features[column].categories))
    rows_per_code = max(2, min(len(backgrounds), _CATEGORY_EVALUATIONS // max(len(codes), 1)))
    batch_size = max(1, _CELLS_PER_CALL // (rows_per_code * len(explainer.model.owner)))
    effects = [np.empty(0)]
    for start in range(0, len(codes), batch_size):
        batch = codes[start : start + batch_size]
        rows = backgrounds[np.tile(np.arange(rows_per_code) % len(backgrounds), len(batch))]
        scores = explainer.scores(with_column(rows, column, np.repeat(batch, rows_per_code)))
        effects.append((scores @ contrast).reshape(len(batch), rows_per_code).mean(axis=1))
    return np.concatenate(effects)


def probe_rows(explainer: Explainer, typical: Array) -> Rows:
    """One probe for each bin, with every feature at its typical value in that bin.

    `typical` has shape (tracks, BINS). Values that the model cannot take are replaced.
    """
    features = explainer.schema.features
    values = np.clip(typical[: len(features)].T, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    baselines = explainer.baselines[np.zeros(BINS, int)]
    baselines = replace(baselines, media=placeholder_media(features, blank=False))
    baselines.values[:, explainer.schema.media] = 0
    unseen: dict[int, tuple[str, ...]] = {}
    for column, feature in enumerate(features):
        if feature.is_media:
            values[:, column] = baselines.values[:, column]
        elif feature.categorical:
            values[UNSEEN, column] = len(feature.categories)
            unseen[column] = (unseen_category(feature),)
        elif not tolerates(explainer.scores, with_column(baselines, column, values[:, column])):
            # The model fails outside the training range, for example because it takes a logarithm.
            values[:, column] = np.clip(
                values[:, column], values[FIRST_INSIDE, column], values[FIRST_ABOVE - 1, column]
            )
    return explainer.substitute_refused(Rows(features, values, unseen, baselines.media))[0]


class _Prober:
    """Scores backgrounds with one feature taken from a probe. Each row is encoded only once."""

    def __init__(self, explainer: Explainer, backgrounds: Rows, probes: Rows, contrast: Array):
        self._feature_of_column = explainer.model.owner
        self._contrast = contrast
        all_rows = explainer.substitute_refused(concatenate([backgrounds, probes]))[0]
        self._encoded = explainer.model.encode(all_rows)
        self._backgrounds, self._probes = np.split(self._encoded.matrix, [len(backgrounds)])
        self._outputs_before = self._encoded.score(self._backgrounds) @ contrast
        self._batch_size = min(len(probes), max(1, _CELLS_PER_CALL // self._backgrounds.size))
        # A copy of the backgrounds for each probe of a batch. It is reused for every feature.
        self._buffer = np.repeat(self._backgrounds[None], self._batch_size, axis=0)

    def changes(self, feature: int, probe_indexes: Array) -> Array:
        """The change in output, of shape (probe_indexes, backgrounds, outputs)."""
        columns = np.flatnonzero(self._feature_of_column == feature)
        background_count, width = self._backgrounds.shape
        outputs_after = []
        for start in range(0, len(probe_indexes), self._batch_size):
            batch = probe_indexes[start : start + self._batch_size]
            self._buffer[: len(batch), :, columns] = self._probes[batch][:, None, columns]
            scores = self._encoded.score(self._buffer[: len(batch)].reshape(-1, width))
            outputs = scores @ self._contrast
            outputs_after.append(outputs.reshape(len(batch), background_count, -1))
        self._buffer[:, :, columns] = self._backgrounds[:, columns]
        change = np.concatenate(outputs_after) - self._outputs_before
        # The result is stored in 32 bits, and must stay finite there.
        return np.clip(np.nan_to_num(change, posinf=0, neginf=0), -1e30, 1e30)


def responses(
    explainer: Explainer,
    coalitions: Rows,
    backgrounds: Rows,
    probes: Rows,
    contrast: Array,
    slack: Array | None,
    report_share: Callable[[float], None],
) -> tuple[Array, Array]:
    """The change in output when one feature of a row takes each probe's value.

    Returns the mean change over the rows of `coalitions`, of shape (features, probes, outputs),
    and the change for each background, of shape (features, backgrounds, probes, outputs).

    `slack`, of shape (outputs,), saves evaluations. Where linear interpolation between probes is
    that accurate for the coalitions, the backgrounds are interpolated too. `report_share` is called
    with the share of the features that is done.
    """
    coalition_prober = _Prober(explainer, coalitions, probes, contrast)
    background_prober = _Prober(explainer, backgrounds, probes, contrast)
    feature_count = len(probes.features)
    output_count = contrast.shape[1]
    mean_changes = np.zeros((feature_count, len(probes), output_count), np.float32)
    all_changes = np.zeros((feature_count, len(backgrounds), len(probes), output_count), np.float32)
    for column, feature in enumerate(probes.features):
        if not feature.is_media:
            values, distinct_probes, value_of_probe = np.unique(
                probes.values[:, column], return_index=True, return_inverse=True
            )
            coalition_changes = coalition_prober.changes(column, distinct_probes)
            mean_changes[column] = coalition_changes.mean(axis=1)[value_of_probe]
            if slack is None or feature.categorical:
                changes = background_prober.changes(column, distinct_probes)
            else:
                is_knot = _choose_knots(values, coalition_changes, slack)
                at_knots = background_prober.changes(column, distinct_probes[is_knot])
                changes = _interpolate(values, is_knot, at_knots)
            all_changes[column] = changes[value_of_probe].transpose(1, 0, 2)
        report_share((column + 1) / feature_count)
    return mean_changes, all_changes


def _choose_knots(values: Array, changes: Array, slack: Array) -> Array:
    """A mask of the ascending `values` from which the other changes can be interpolated.

    It starts with both ends and the missing value. Each interval is then halved until it fits.
    """
    is_knot = np.isnan(values)
    last_number = np.flatnonzero(~is_knot)[-1:]
    is_knot[0] = True
    is_knot[last_number] = True
    allowed_error = slack + _RELATIVE_SLACK * np.abs(changes).mean(axis=1)
    while True:
        error = np.abs(_interpolate(values, is_knot, changes[is_knot]) - changes).mean(axis=1)
        is_missed = (error > allowed_error).any(axis=1) & ~is_knot
        if not is_missed.any():
            return is_knot
        knots = np.flatnonzero(is_knot)
        next_knot = np.cumsum(is_knot)[is_missed]
        is_knot[(knots[next_knot - 1] + knots[next_knot]) // 2] = True


def _interpolate(values: Array, is_knot: Array, at_knots: Array) -> Array:
    """The changes at every value, by linear interpolation between the changes at the knots."""
    left = np.cumsum(is_knot) - 1
    right = np.where(is_knot, left, left + 1)
    knot_values = values[is_knot]
    widths = knot_values[right] - knot_values[left]
    share = np.divide(values - knot_values[left], widths, np.zeros(len(values)), where=~is_knot)
    return at_knots[left] + share[:, None, None] * (at_knots[right] - at_knots[left])
