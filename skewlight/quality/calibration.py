"""What outcome to expect for a prediction, given its score and its features.

It is learnt from labelled rows that the model was not fitted on. PAPE (Białek et al., 2024; arXiv
2401.08348) follows shifted inputs by reweighting those rows, and calibrating again for each period.
Here one regression on the score and the features takes the place of the reweighting. It corrects
for the same shifts, and needs no fit for each period, so that days and segments can be added up.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse, special

from skewlight.quality import constants
from skewlight.quality.summary import SMALLEST_PROBABILITY, judged_classes, row_losses
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats import glm
from skewlight.stats.bins import BINS, FIRST_ABOVE, FIRST_INSIDE, FIRST_VALUE, MISSING, UNSEEN

#: What is expected of a regression, in this order.
LOSS_FAMILIES: dict[str, glm.Family] = {"mae": "gamma", "mse": "gamma", "bias": "normal"}
#: A loss of zero has no logarithm, so this stands for it.
SMALLEST_LOSS = 1e-30
#: The score's slope may differ by feature only within this many standard deviations.
_SLOPE_REACH = 2.0
#: Where only a class is served and nothing else is known, this is taken as its probability.
_DECIDED_CHANCE = 0.8


@dataclass(frozen=True)
class ScoredRows:
    """Predictions in time order."""

    #: Shape (rows, output.width), with NaN where the server gave only a class.
    predictions: Array
    decisions: Array
    #: The calibrated features' bins, shape (rows, features).
    bins: Array
    weights: Array

    def __getitem__(self, index: Array | slice) -> "ScoredRows":
        return ScoredRows(*(array[index] for array in vars(self).values()))


@dataclass(frozen=True)
class OutcomeModel:
    """The regression of one outcome: whether a row is of a class, or one of a row's losses."""

    family: glm.Family
    #: The mean and standard deviation of the scores, and the bends' places in those units.
    centre: float
    spread: float
    knots: Array
    #: The unit of a loss. It is 1 for a class.
    unit: float
    #: Whether the score's slope may differ by feature.
    has_slopes: bool
    posterior: glm.Posterior
    #: The standard deviation of the outcome's level from one stretch of time to another.
    swing: float

    def standardised(self, scores: Array) -> Array:
        return (scores - self.centre) / self.spread

    def bends(self, scores: Array) -> Array:
        """A ramp between each two knots, which is zero at the mean score. Shape (rows, bends)."""
        lows = self.knots[:-1]
        highs = self.knots[1:]
        return np.clip(self.standardised(scores)[:, None], lows, highs) - np.clip(0, lows, highs)

    def score_terms(self, scores: Array) -> Array:
        return np.column_stack(
            [np.ones(len(scores)), self.standardised(scores), self.bends(scores)]
        )

    def feature_factors(self, scores: Array) -> Array:
        """What each set of the features' effects is multiplied by, shape (rows, sets)."""
        slopes = np.clip(self.standardised(scores), -_SLOPE_REACH, _SLOPE_REACH)
        return np.column_stack([np.ones(len(scores)), slopes])[:, : 1 + self.has_slopes]

    def offsets(self, scores: Array) -> Array:
        """A class's regression starts from the model's own logit."""
        return scores if self.family == "binomial" else np.zeros(len(scores))


@dataclass(frozen=True)
class Calibration:
    #: How many labelled rows it rests on. With none, it only repeats the model's own beliefs.
    labelled: int
    #: Whether it uses scores, or only decisions.
    has_scores: bool
    #: Shape (classes, output.width): what stands for the scores of a row that has only a class.
    stand_ins: Array
    #: Turns indicators of the features' bins into terms, shape (features * BINS, terms).
    basis: Array
    #: One for each of `judged_classes`, or for each of LOSS_FAMILIES.
    outcomes: tuple[OutcomeModel, ...]

    def scores(self, output: Output, predictions: Array, decisions: Array) -> Array:
        """Shape (outcomes, rows): each class's logit, or else the prediction."""
        if not output.classes:
            return np.repeat(predictions.T, len(LOSS_FAMILIES), axis=0)
        is_missing = np.isnan(predictions) | (not self.has_scores)
        if is_missing.any():
            predictions = np.where(is_missing, self.stand_ins[decisions], predictions)
        return special.logit(predictions.T.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))

    def means(self, scores: Array, indicators: sparse.csr_array | None = None) -> Array:
        """The expected outcomes, shape (outcomes, rows). Without `indicators`, of typical rows."""
        means = []
        for outcome, outcome_scores in zip(self.outcomes, scores, strict=True):
            terms = outcome.score_terms(outcome_scores)
            of_score, of_features = np.split(outcome.posterior.mean, [terms.shape[1]])
            predictors = outcome.offsets(outcome_scores) + terms @ of_score
            if indicators is not None and of_features.size:
                factors = outcome.feature_factors(outcome_scores)
                effects = self.basis @ of_features.reshape(factors.shape[1], -1).T
                predictors += ((indicators @ effects) * factors).sum(axis=1)
            means.append(outcome.unit * glm.inverse_link(outcome.family, predictors.clip(-50, 50)))
        return np.array(means)

    def term_sums(
        self, outcome: OutcomeModel, scores: Array, indicators: sparse.csr_array, weights: Array
    ) -> Array:
        """Sum the rows' terms under each column of `weights`. Shape (columns, coefficients)."""
        sums = [weights.T @ outcome.score_terms(scores)]
        for factors in outcome.feature_factors(scores).T:
            sums.append((indicators.T @ (weights * factors[:, None])).T @ self.basis)
        return np.hstack(sums)


def bin_indicators(bins: Array) -> sparse.csr_array:
    """A one for each row's bin of each feature, shape (rows, features * BINS)."""
    rows, features = bins.shape
    columns = (bins + np.arange(features) * BINS).ravel()
    starts = np.arange(rows + 1) * features
    return sparse.csr_array((np.ones(columns.size), columns, starts), (rows, features * BINS))


def feature_basis(counts: Array, is_categorical: Array) -> Array:
    """The terms of some features, from their bins' counts in training: shape (features, BINS).

    A number's terms are steps, so that neighbouring values get similar effects.
    """
    blocks = [np.zeros((0, 0))]
    bins = np.arange(BINS)[:, None]
    for feature_counts, categorical in zip(counts, is_categorical, strict=True):
        value_counts = feature_counts[FIRST_VALUE:]
        if categorical:
            frequent = np.argsort(-value_counts, kind="stable")[: constants.CALIBRATED_CATEGORIES]
            frequent = FIRST_VALUE + frequent[value_counts[frequent] > 0]
            block = (bins == np.r_[frequent, UNSEEN, MISSING]) * np.sqrt(0.5)
        else:
            shares = np.multiply(constants.STEP_SHARES, value_counts.sum())
            steps = FIRST_VALUE + np.unique(np.searchsorted(np.cumsum(value_counts), shares))
            is_outside = (bins >= FIRST_ABOVE) | ((bins >= FIRST_VALUE) & (bins < FIRST_INSIDE))
            step_terms = (bins > steps) * np.sqrt(min(2 / len(steps), 1))
            block = np.hstack([step_terms, is_outside, (bins == MISSING) * np.sqrt(0.5)])
        blocks.append(block - feature_counts @ block / max(feature_counts.sum(), 1e-12))
    return linalg.block_diag(*blocks)


def uncalibrated(output: Output, has_scores: bool) -> Calibration:
    """What the model itself believes. It is a start for requested labels, and never an estimate."""
    class_count = max(len(output.classes), 2)
    stand_ins = np.where(
        np.eye(class_count, dtype=bool), _DECIDED_CHANCE, (1 - _DECIDED_CHANCE) / (class_count - 1)
    )
    knots = np.linspace(-3, 3, len(constants.KNOT_SHARES))
    posterior = glm.Posterior(np.zeros(len(knots) + 1), np.zeros((len(knots) + 1,) * 2))
    outcomes = tuple(
        OutcomeModel(family, -1.0, 1.5, knots, 1.0, False, posterior, 0.0)
        for family in _families(output)
    )
    return Calibration(0, has_scores, stand_ins[:, -output.width :], np.zeros((0, 0)), outcomes)


def calibrate(
    output: Output, rows: ScoredRows, labels: Array, basis: Array, has_scores: bool = True
) -> Calibration:
    """Learn from labelled rows. `basis` is the `feature_basis` of the rows' features."""
    start = uncalibrated(output, has_scores)
    stand_ins = start.stand_ins.copy()
    is_scored = ~np.isnan(rows.predictions[:, 0])
    for decision in np.unique(rows.decisions[is_scored]) if has_scores else ():
        stand_ins[decision] = np.median(
            rows.predictions[is_scored & (rows.decisions == decision)], axis=0
        )
    calibration = replace(start, labelled=len(labels), stand_ins=stand_ins, basis=basis)
    scores = calibration.scores(output, rows.predictions, rows.decisions)
    outcomes = tuple(
        _fit_outcome(calibration, family, rows, outcome_scores, targets)
        for family, outcome_scores, targets in zip(
            _families(output), scores, outcomes_of(output, rows.predictions, labels), strict=True
        )
    )
    return replace(calibration, outcomes=outcomes)


def outcomes_of(output: Output, predictions: Array, labels: Array) -> Array:
    """What came about, in the shape of `Calibration.means`."""
    if output.classes:
        return (labels == np.array(judged_classes(output))[:, None]).astype(float)
    losses = row_losses(output, predictions, labels)
    return np.array([losses[name] for name in LOSS_FAMILIES])


def thin(strata: Array, most: int) -> tuple[Array, Array]:
    """At most `most` rows of each stratum, in order, and how many rows each one stands for."""
    counts = np.bincount(strata)
    if counts.max(initial=0) <= most:
        return np.arange(len(strata)), np.ones(len(strata))
    random = np.random.default_rng(0)
    chosen = []
    for stratum in np.flatnonzero(counts):
        members = np.flatnonzero(strata == stratum)
        if len(members) > most:
            members = random.choice(members, most, replace=False, shuffle=False)
        chosen.append(members)
    rows = np.sort(np.concatenate(chosen))
    return rows, np.maximum(counts / most, 1)[strata[rows]]


def _features_of_terms(basis: Array) -> Array:
    return np.abs(basis).argmax(axis=0) // BINS if basis.size else np.zeros(0, int)


def _families(output: Output) -> list[glm.Family]:
    if output.classes:
        return ["binomial"] * len(judged_classes(output))
    return list(LOSS_FAMILIES.values())


def _fit_outcome(
    calibration: Calibration, family: glm.Family, rows: ScoredRows, scores: Array, targets: Array
) -> OutcomeModel:
    is_only_outcome = len(calibration.outcomes) == 1
    centre = float(scores.mean())
    spread = float(scores.std()) or 1.0
    units = {"binomial": 1.0, "gamma": targets.mean(), "normal": np.sqrt(np.mean(targets**2))}
    outcome = replace(
        calibration.outcomes[0],
        family=family,
        centre=centre,
        spread=spread,
        knots=(np.quantile(scores, constants.KNOT_SHARES) - centre) / spread,
        unit=float(units[family]) or SMALLEST_LOSS,
        has_slopes=is_only_outcome,
    )
    strata = targets.astype(int) if family == "binomial" else np.zeros(len(targets), int)
    kept, stands_for = thin(strata, constants.FITTED_ROWS)
    scores = scores[kept]
    score_terms = outcome.score_terms(scores)
    feature_terms = bin_indicators(rows.bins[kept]) @ calibration.basis
    factors = outcome.feature_factors(scores)
    stretches = kept * constants.STRETCHES // len(targets)
    feature_of_term = _features_of_terms(calibration.basis)
    feature_spread = constants.FEATURE_SPREAD
    if not calibration.has_scores:
        feature_spread = constants.FEATURE_SPREAD_WITHOUT_SCORES
    # An overconfident model has widely spread logits, and needs a large correction.
    slope_spread = max(constants.SLOPE_SPREAD, spread if family == "binomial" else 0)
    # Each block of terms shares a prior: a guess at its spread, and how firm that guess is.
    blocks = [
        (score_terms[:, :1], constants.LEVEL_SPREAD, constants.SPREAD_FIRMNESS),
        (score_terms[:, 1:2], slope_spread, constants.SPREAD_FIRMNESS),
        (score_terms[:, 2:], constants.BEND_SPREAD, constants.SPREAD_FIRMNESS),
        *(
            (
                feature_terms[:, feature_of_term == feature],
                feature_spread,
                constants.FEATURE_FIRMNESS,
            )
            for feature in range(rows.bins.shape[1])
        ),
        *(
            (
                feature_terms * slopes[:, None],
                constants.FEATURE_SLOPE_SPREAD,
                constants.SPREAD_FIRMNESS,
            )
            for slopes in factors.T[1:]
        ),
        (
            np.eye(constants.STRETCHES)[stretches],
            constants.STRETCH_SPREAD,
            constants.STRETCH_FIRMNESS,
        ),
    ]
    terms, spreads, firmness = zip(*blocks, strict=True)
    # Weights say what a row stands for. They must not make the rows seem more than they are.
    weights = rows.weights[kept] * rows.weights.sum() / (rows.weights @ rows.weights)
    # Thinning one outcome more than the other moves every logit alike, as in a case-control study.
    is_positive = strata[kept] == 1
    offsets = outcome.offsets(scores)
    if family == "binomial":
        offsets = offsets + np.log(
            stands_for[~is_positive].max(initial=1) / stands_for[is_positive].max(initial=1)
        )
    observations = glm.Observations(
        family, np.hstack(terms), targets[kept] / outcome.unit, offsets, weights
    )
    groups = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in terms])
    posterior, learnt = glm.fit_with_learnt_spreads(
        observations, groups, np.array(spreads), np.array(firmness)
    )
    # Future rows lie in none of the stretches, whose effects then count as swings.
    lasting = slice(0, -constants.STRETCHES)
    posterior = replace(
        posterior, mean=posterior.mean[lasting], covariance=posterior.covariance[lasting, lasting]
    )
    return replace(outcome, posterior=posterior, swing=float(learnt[-1]))
