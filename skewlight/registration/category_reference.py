"""What unchanged traffic will show of a feature with many categories.

Some of that traffic has categories that training happened not to see. The training rows whose
category occurs only once stand in for it. Had such a row been left out, its category would be
unseen.
"""

from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import RARE
from skewlight.explainers.explainer import Explainer
from skewlight.registration import probing
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows
from skewlight.stats.bins import BINS, FIRST_VALUE, MISSING, UNSEEN, effective_size
from skewlight.stats.good_turing import forecast_bins, forecast_counts

#: With fewer categories, there are too few counts to learn their spread from, and little need.
FEWEST_CATEGORIES = 17
#: The doubt about the unseen share, in standard errors.
_UNSEEN_ERRORS = 3.5
_CELLS_PER_CALL = 1 << 20
#: A category with fewer rows is thin. Thin ones matter once they hold this share of a scope.
_THIN_ROWS = 5
_THIN_SHARE = 0.05


def scores_as_served(explainer: Explainer, rows: Rows, scores: Array) -> Array:
    """The rows' scores, had each category that occurs only once been unseen.

    A feature is left as it is if the model refuses unseen categories there.
    """
    singletons = {}
    for column, feature in enumerate(rows.features):
        if len(feature.categories) >= FEWEST_CATEGORIES:
            is_singleton = _is_singleton(rows.values[:, column])
            trial = probing.with_column(rows[:1], column, len(feature.categories))
            if is_singleton.any() and probing.tolerates(explainer.scores, trial):
                singletons[column] = is_singleton
    unseen: dict[int, tuple[str, ...]] = {
        column: (probing.unseen_category(rows.features[column]),) for column in singletons
    }
    changed = np.flatnonzero(np.any(list(singletons.values()), axis=0))
    served = scores.copy()
    size = max(1, _CELLS_PER_CALL // len(rows.features))
    for start in range(0, len(changed), size):
        batch = changed[start : start + size]
        batch_rows = replace(rows[batch], unseen=unseen)
        for column, is_singleton in singletons.items():
            batch_rows.values[is_singleton[batch], column] = len(rows.features[column].categories)
        batch_scores = explainer.scores(batch_rows)
        served[batch] = np.where(np.isfinite(batch_scores), batch_scores, scores[batch])
    return served


def _is_singleton(codes: Array) -> Array:
    shifted = np.nan_to_num(codes, nan=-1).astype(int) + 1
    return np.asarray((np.bincount(shifted)[shifted] == 1) & (shifted > 0))


def expected_counts(
    codes: Array, bin_of_category: Array, masses: Array, trained_masses: Array
) -> tuple[Array, Array]:
    """The `counts` and `doubts` of `Distributions` for one feature, each of shape (scopes, BINS).

    `codes` has each training row's category, or NaN. `masses` has each row's weight in each scope
    by its score as served, shape (scopes, rows). `trained_masses` goes by the score in training.
    """
    present = ~np.isnan(codes)
    categories = codes[present].astype(int)
    counts = np.bincount(categories, minlength=len(bin_of_category))
    forecast = forecast_counts(counts)
    is_singleton = _is_singleton(codes)
    # A category may be known, and so have a bin, although no row of the reference has it.
    absent_bins = bin_of_category[counts == 0]
    unobserved_shares = np.bincount(absent_bins, minlength=BINS) / max(
        forecast.unobserved_categories, len(absent_bins), 1
    )
    unobserved_shares[UNSEEN] = max(1 - unobserved_shares.sum(), 0)
    expected = np.zeros((len(masses), BINS))
    doubts = np.zeros_like(expected)
    for scope, mass in enumerate(masses):
        seen_mass = np.where(is_singleton, trained_masses[scope], mass)[present]
        row_mass = np.bincount(categories, seen_mass, len(counts)) / np.maximum(counts, 1)
        expected[scope], doubts[scope] = forecast_bins(forecast, bin_of_category, row_mass)
        expected[scope] += unobserved_shares * mass[is_singleton].sum()
        expected[scope, MISSING] = mass[~present].sum()
        doubts[scope, UNSEEN] = _UNSEEN_ERRORS * forecast.unobserved_error * mass.mean()
        thin_mass = seen_mass[counts[categories] < _THIN_ROWS].sum()
        if scope == RARE and thin_mass > _THIN_SHARE * mass.sum():
            # The model fitted a thin category's effect to its few rows. Which of them are rare
            # says little about which new rows will be, so their weight may be in any bin.
            doubts[scope, FIRST_VALUE:] = thin_mass
        scale = effective_size(mass) / max(expected[scope].sum(), 1e-300)
        expected[scope] *= scale
        doubts[scope] *= scale
    return expected, doubts
