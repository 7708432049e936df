"""Asking the model, at registration, what each value of each feature does."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skewlight.bundle.baselines import stand_ins
from skewlight.explainers.explainer import Explainer
from skewlight.schema.base import Array
from skewlight.schema.features import MAX_MAGNITUDE, Feature
from skewlight.schema.rows import Rows, concatenate
from skewlight.stats.bins import BINS, FIRST_ABOVE, FIRST_INSIDE, UNSEEN

_CELLS_PER_CALL = 1 << 22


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


def responses(
    explainer: Explainer,
    backgrounds: Rows,
    probes: Rows,
    contrast: Array,
    advance: Callable[[], None],
) -> Array:
    """The change in output when one feature of a background takes each probe row's value.

    The shape is (features, backgrounds, probes, outputs). Rows are encoded once and mixed after.
    """
    model, count = explainer.model, len(backgrounds)
    encoded = model.encode(explainer.acceptable(concatenate([backgrounds, probes]))[0])
    own, probed = encoded.matrix[:count], encoded.matrix[count:]
    before = encoded.score(own) @ contrast
    result = np.zeros(
        (len(backgrounds.features), count, len(probes), contrast.shape[1]), np.float32
    )
    size = max(1, _CELLS_PER_CALL // own.size)
    mixed = np.repeat(own[None], min(size, len(probes)), axis=0)
    for j in range(len(result)):
        if backgrounds.features[j].is_media:
            advance()
            continue
        columns = np.flatnonzero(model.owner == j)
        _, distinct, inverse = np.unique(
            probes.values[:, j], return_index=True, return_inverse=True
        )
        after = []
        for start in range(0, len(distinct), size):
            chosen = distinct[start : start + size]
            mixed[: len(chosen), :, columns] = probed[chosen][:, None, columns]
            scores = encoded.score(mixed[: len(chosen)].reshape(-1, own.shape[1]))
            after.append((scores @ contrast).reshape(len(chosen), count, -1))
        mixed[:, :, columns] = own[:, columns]
        change = np.nan_to_num(np.concatenate(after) - before, posinf=0, neginf=0)
        result[j] = np.clip(change, -1e30, 1e30)[inverse].transpose(1, 0, 2)
        advance()
    return result
