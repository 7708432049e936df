"""A score test of whether a model's residuals depend on the values of one feature.

If the model is still right, label minus prediction averages zero for every value of a feature.
Rows are sampled by their features and prediction alone, so that holds without weighting.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.constants import STRETCHES
from skewlight.monitors.labelled import Labelled
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FIRST_VALUE, shares


@dataclass(frozen=True)
class Residuals:
    """Label minus prediction, for one watched output. Each array has shape (rows,)."""

    rows: slice
    output_index: int
    values: Array
    variances: Array
    #: How much each prediction changes with the model's output.
    slopes: Array


@dataclass(frozen=True)
class ResidualTest:
    """A *group* is a category, or a range of a number's values. Groups are numbered as bins are."""

    track: int
    residuals: Residuals
    group_of_bin: Array
    group_of_row: Array
    #: Each group's summed residuals, their standard error, and the ratio of the two. The ratio is
    #: 0 for a group that cannot be judged.
    sums: Array
    errors: Array
    scores: Array

    @property
    def worst_group(self) -> int:
        return int(np.abs(self.scores).argmax())

    @property
    def statistic(self) -> float:
        """In standard errors. A swap makes one group too high and another too low."""
        return float(max(np.abs(self.scores).max(), np.ptp(self.scores) / np.sqrt(2)))

    @property
    def fit(self) -> float:
        """How much of the residuals this feature explains, to compare features by."""
        return float(np.maximum(self.scores**2 - constants.RESIDUAL_CAUTION**2, 0).sum())


def calibrated_residuals(
    bundle: Bundle, labelled: Labelled, rows: slice, output_index: int
) -> Residuals:
    """Overconfidence and a new base rate are no single feature's fault, so they are taken out."""
    output = bundle.output
    column = bundle.manifest.watched[output_index]
    predictions = output.predictions(labelled.sample.scores[rows].astype(float))
    residuals = output.residuals(labelled.labels[rows], predictions)[:, column]
    predicted = predictions[:, column]
    ones = np.ones(len(predicted))
    variances = ones
    if output.classes:
        variances = np.maximum(predicted * (1 - predicted), constants.MIN_OUTCOME_VARIANCE)
    slopes = {"logit": variances, "log": predicted, "identity": ones}[output.link]

    deviations = np.sqrt(variances)
    ranks = predicted.argsort().argsort() / len(predicted)
    basis = np.vander(ranks, constants.CALIBRATION_TERMS) * deviations[:, None]
    residuals = residuals - basis @ np.linalg.lstsq(basis, residuals / deviations)[0] * deviations
    dispersion = max((residuals**2).sum() / variances.sum(), 1.0 if output.classes else 1e-30)
    return Residuals(rows, output_index, residuals, variances * dispersion, slopes)


def score_groups(
    bundle: Bundle, labelled: Labelled, residuals: Residuals, track: int
) -> ResidualTest:
    group_of_bin = groups_of_bins(bundle, track)
    groups = group_of_bin[labelled.sample.bins[residuals.rows, track]]
    sizes = np.bincount(groups, minlength=BINS)
    training_means, training_sizes = _in_training(bundle, track, residuals, group_of_bin)
    # What the model already got wrong in training is no change.
    values = residuals.values - training_means[groups]
    sums = np.bincount(groups, values, BINS)

    independent = np.bincount(groups, residuals.variances, BINS)
    independent += constants.PRIOR_ROWS * residuals.variances.mean()
    # Outcomes come in bursts, such as a storm or a fraud ring. Stretches of time reveal those.
    cells = np.arange(len(groups)) * STRETCHES // len(groups) * BINS + groups
    centred = values - (sums / np.maximum(sizes, 1))[groups]
    stretch_sums = np.bincount(cells, centred, STRETCHES * BINS).reshape(STRETCHES, BINS)
    variance = np.maximum(independent, (stretch_sums**2).sum(axis=0) / constants.BURST_NOISE)
    # The model learnt each group from a finite number of rows.
    variance += independent * sizes / np.maximum(training_sizes, 1)
    errors = np.sqrt(np.maximum(variance, 1e-300))

    stretch_sizes = np.bincount(cells, minlength=STRETCHES * BINS).reshape(STRETCHES, BINS)
    is_lasting = sizes**2 >= constants.MIN_GROUP_STRETCHES * (stretch_sizes**2).sum(axis=0)
    scores = np.where(is_lasting & (sizes >= constants.MIN_GROUP_ROWS), sums / errors, 0)
    return ResidualTest(track, residuals, group_of_bin, groups, sums, errors, scores)


def groups_of_bins(bundle: Bundle, track: int) -> Array:
    """A number's bins are joined into ranges that held about equally many training rows."""
    group_of_bin = np.arange(BINS)
    if not bundle.binner.categorical[track]:
        training = shares(bundle.reference.distributions.counts[ALL, track])
        middles = (np.cumsum(training) - training / 2)[FIRST_VALUE:]
        group_of_bin[FIRST_VALUE:] = FIRST_VALUE + (middles * constants.RESIDUAL_RANGES).astype(int)
    return group_of_bin


def _in_training(
    bundle: Bundle, track: int, residuals: Residuals, group_of_bin: Array
) -> tuple[Array, Array]:
    """Each group's mean residual in training, and how many independent rows it had there."""
    outcomes = bundle.reference.outcomes
    counts = bundle.reference.distributions.counts[ALL, track]
    sizes = np.bincount(group_of_bin, counts, BINS)
    if not outcomes.residuals.size:
        return np.zeros(BINS), sizes
    by_bin = outcomes.residuals[track, :, residuals.output_index]
    sums = np.bincount(group_of_bin, counts * by_bin, BINS)
    means = sums / np.maximum(sizes, 1) - sums.sum() / counts.sum()
    # Outcomes that came in bursts are worth fewer rows. Neighbouring bins share their bursts.
    burstiness = outcomes.burstiness[track, :, residuals.output_index]
    return means, sizes / (1 + np.bincount(group_of_bin, burstiness - 1, BINS))
