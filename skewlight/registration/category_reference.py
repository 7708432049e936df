"""The reference distribution of a feature with many categories, such as a postcode.

Even unchanged traffic has categories that the training table happened to miss. The singletons,
which are the training rows whose category occurs only once, stand in for that traffic: had such a
row been left out of training, its category would be unseen. This is the Good-Turing argument
(Good, 1953); see `stats/good_turing.py`.
"""

from dataclasses import replace

import numpy as np

from skewlight.bundle.reference import RARE
from skewlight.explainers.explainer import Explainer
from skewlight.registration import probing
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.stats.bins import BINS, FIRST_VALUE, MISSING, UNSEEN, effective_size
from skewlight.stats.good_turing import forecast_bins, forecast_counts

#: A feature with fewer categories keeps its plain counts. They are too few to fit a forecast to.
FEWEST_CATEGORIES = 17
#: The share of unseen categories may differ from its forecast by this many standard errors.
_UNSEEN_STANDARD_ERRORS = 3.5
#: Rows are scored in batches of about this many values, which bounds memory.
_CELLS_PER_CALL = 1 << 20
#: A category with fewer rows than this is called thin: the model's fit to it is mostly noise.
_THIN_ROWS = 5
#: Thin categories are allowed for once they hold this share of the rare predictions.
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
    batch_size = max(1, _CELLS_PER_CALL // len(rows.features))
    for start in range(0, len(changed), batch_size):
        batch = changed[start : start + batch_size]
        batch_rows = replace(rows[batch], unseen=unseen)
        for column, is_singleton in singletons.items():
            batch_rows.values[is_singleton[batch], column] = len(rows.features[column].categories)
        batch_scores = explainer.scores(batch_rows)
        served[batch] = np.where(np.isfinite(batch_scores), batch_scores, scores[batch])
    return served


def _is_singleton(codes: Array) -> Array:
    """A mask of the rows whose category occurs only once. A missing value is no category.

    >>> _is_singleton(np.array([0, 1, 1, np.nan])).tolist()
    [True, False, False, False]
    """
    shifted = np.nan_to_num(codes, nan=-1).astype(int) + 1
    return np.asarray((np.bincount(shifted)[shifted] == 1) & (shifted > 0))


def singleton_share(codes: Array) -> float:
    """The Good-Turing estimate (Good, 1953) of the share of new rows with an unseen category.

    >>> singleton_share(np.array([0, 1, 1, 1]))
    0.25
    """
    return int(np.count_nonzero(_is_singleton(codes))) / len(codes)


def expected_counts(
    codes: Array, bin_of_category: Array, masses: Array, trained_masses: Array
) -> tuple[Array, Array]:
    """The `counts` and `doubts` of `Distributions` for one feature, each of shape (scopes, BINS).

    `codes` has each training row's category, or NaN. `masses` and `trained_masses` have each row's
    weight in each scope, with shape (scopes, rows). They differ in which rows count as rare:
    `masses` goes by `scores_as_served`, and `trained_masses` by the scores of the unchanged rows.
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
        doubts[scope, UNSEEN] = _UNSEEN_STANDARD_ERRORS * forecast.unobserved_error * mass.mean()
        thin_mass = seen_mass[counts[categories] < _THIN_ROWS].sum()
        if scope == RARE and thin_mass > _THIN_SHARE * mass.sum():
            # The model fitted a thin category's effect to its few rows. Which of them are rare
            # says little about which new rows will be, so their weight may be in any bin.
            doubts[scope, FIRST_VALUE:] = thin_mass
        scale = effective_size(mass) / max(expected[scope].sum(), 1e-300)
        expected[scope] *= scale
        doubts[scope] *= scale
    return expected, doubts
