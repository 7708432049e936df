"""A feature whose meaning changed while its distribution did not. Only labels can show it.

If the model is still right, label less prediction averages zero for every value of a feature.
Rows are sampled by their features and prediction alone, so that holds without weighting.
"""

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.labelled import MOST_RECORDS, Labelled
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats.bins import BINS, FIRST_VALUE, shares

KINDS = ("meaning",)
_WINDOWS = (MOST_RECORDS // 64, MOST_RECORDS // 16, MOST_RECORDS // 4, MOST_RECORDS)
#: In standard errors. An open alert holds from the second.
_UNUSUAL, _STILL_UNUSUAL = 5.0, 3.5
#: Sixteen stretches overstate a variance by this much now and then, with no bursts at all.
_BURST_NOISE = 1.3
_BURSTY = 5
_RANGES, _STRETCHES, _FEWEST_ROWS = 6, 16, 10


def check_meaning(context: Context, labelled: Labelled, is_open: bool) -> list[Finding]:
    """Names only the feature that fits best: those correlated with it show the same residuals."""
    count, best = len(labelled.labels), None
    plain = [j for j, feature in enumerate(context.bundle.schema.features) if not feature.is_media]
    for size in sorted({min(size, count) for size in _WINDOWS if count >= 100}):
        rows = slice(count - size, count)
        for watched in range(len(context.bundle.manifest.watched)):
            residuals, variances, slopes = _residuals(context, labelled, rows, watched)
            for track in plain:
                test = _Test(
                    context, track, watched, labelled.sample.bins[rows, track], residuals, variances
                )
                unusual = test.surprise > (_STILL_UNUSUAL if is_open else _UNUSUAL)
                if unusual and (best is None or test.fit > best[0].fit):
                    best = test, rows, slopes
        if best and not is_open and size < count:
            # A longer window would only add rows from before the change.
            break
    return [] if best is None else [_finding(context, labelled, *best)]


def _residuals(
    context: Context, labelled: Labelled, rows: slice, watched: int
) -> tuple[Array, Array, Array]:
    """Residuals, their variances, and the prediction's slope in the output.

    Being too sure, or a change in the base rate, is no single feature's fault, and is taken out.
    """
    output, column = context.bundle.output, context.bundle.manifest.watched[watched]
    predictions = output.predictions(labelled.sample.scores[rows].astype(float))
    residuals = output.residuals(labelled.labels[rows], predictions)[:, column]
    predicted = predictions[:, column]
    spread = (
        np.maximum(predicted * (1 - predicted), 1e-3) if output.classes else np.ones(len(predicted))
    )
    slopes = {"logit": spread, "log": predicted, "identity": np.ones(len(predicted))}[output.link]
    ranks = predicted.argsort().argsort() / len(predicted)
    basis = np.vander(ranks, 3) * np.sqrt(spread)[:, None]
    fitted = basis @ np.linalg.lstsq(basis, residuals / np.sqrt(spread))[0] * np.sqrt(spread)
    residuals = residuals - fitted
    return (
        residuals,
        spread * max((residuals**2).sum() / spread.sum(), 1.0 if output.classes else 1e-30),
        slopes,
    )


class _Test:
    """Standard scores of the summed residuals of each category, or range of values."""

    def __init__(
        self,
        context: Context,
        track: int,
        watched: int,
        bins: Array,
        residuals: Array,
        variances: Array,
    ):
        self.track, self.watched = track, watched
        trained = context.distributions.counts[ALL, track]
        self.group_of_bin = np.arange(BINS)
        if not context.binner.categorical[track]:
            middle = np.cumsum(shares(trained)) - shares(trained) / 2
            self.group_of_bin[FIRST_VALUE:] = FIRST_VALUE + (middle[FIRST_VALUE:] * _RANGES).astype(
                int
            )
        self.groups = groups = self.group_of_bin[bins]
        sizes, trained_sizes = (
            np.bincount(groups, minlength=BINS),
            np.bincount(self.group_of_bin, trained, BINS),
        )
        worth: Array = trained_sizes
        if (known := context.reference.outcomes.residuals).size:
            # What the model already got wrong in training is no change.
            sums = np.bincount(self.group_of_bin, trained * known[track, :, watched], BINS)
            residuals = (
                residuals
                - (sums / np.maximum(trained_sizes, 1) - sums.sum() / trained.sum())[groups]
            )
            # Training outcomes that came in bursts are worth fewer rows.
            burstiness = context.reference.outcomes.burstiness[track, :, watched]
            # Neighbouring bins share their storms, so their bursts add up.
            worth = trained_sizes / (1 + np.bincount(self.group_of_bin, burstiness - 1, BINS))
        self.sums = np.bincount(groups, residuals, BINS)
        # A few surprising outcomes in a small group are no bell curve; the last term allows for it.
        independent = np.bincount(groups, variances, BINS) + 4 * variances.mean()
        # Outcomes come in bursts (a storm, a fraud ring), which stretches of rows reveal.
        cells = np.arange(len(groups)) * _STRETCHES // len(groups) * BINS + groups
        centred = residuals - (self.sums / np.maximum(sizes, 1))[groups]
        bursty = (
            np.bincount(cells, centred, _STRETCHES * BINS).reshape(_STRETCHES, BINS) ** 2
        ).sum(axis=0)
        variance = np.maximum(independent, bursty / _BURST_NOISE)
        # The model learnt each group from a finite number of rows.
        variance += independent * sizes / np.maximum(worth, 1)
        self.errors = np.sqrt(np.maximum(variance, 1e-300))
        # A group that one storm fills cannot show that it is more than that storm.
        by_stretch = np.bincount(cells, minlength=_STRETCHES * BINS).reshape(_STRETCHES, BINS)
        lasting = sizes**2 >= _STRETCHES / 2 * (by_stretch**2).sum(axis=0)
        self.scores = np.where(lasting & (sizes >= _FEWEST_ROWS), self.sums / self.errors, 0)
        # A swap makes one group too high and another too low.
        self.surprise = max(np.abs(self.scores).max(), np.ptp(self.scores) / np.sqrt(2))
        self.fit = float(np.maximum(self.scores**2 - 4, 0).sum())


def _is_overlearnt(context: Context, labelled: Labelled, test: _Test, rows: slice) -> bool:
    """A model learns single storms too well. That shows from the first labels on: no fault."""
    bursts = context.reference.outcomes.burstiness
    if not bursts.size or bursts[test.track].max() < _BURSTY:
        return False
    earlier = slice(max(rows.start, len(labelled.labels) // 3))
    residuals, variances, _ = _residuals(context, labelled, earlier, test.watched)
    bins = labelled.sample.bins[earlier, test.track]
    before, worst = (
        _Test(context, test.track, test.watched, bins, residuals, variances),
        np.abs(test.scores).argmax(),
    )
    return bool(before.sums[worst] / before.errors[worst] * np.sign(test.scores[worst]) > 1)


def _finding(
    context: Context, labelled: Labelled, test: _Test, rows: slice, slopes: Array
) -> Finding:
    sample, name = labelled.sample[rows], context.player_name(test.track)
    # One Newton step: how far each group's output would have to move to be right again.
    sure = np.sign(test.sums) * np.maximum(np.abs(test.scores) - 2, 0) * test.errors
    moves = np.clip(
        np.abs(sure) / np.maximum(np.bincount(test.groups, slopes, BINS), 1e-12),
        0,
        4 * context.distributions.output_spread[test.watched],
    )
    effect = float(
        shares(np.bincount(test.groups, sample.weights, BINS))
        @ moves
        / context.distributions.output_spread[test.watched]
    )
    clauses = []
    for group in np.argsort(-np.abs(test.scores))[:2]:
        if abs(test.scores[group]) >= min(3, np.abs(test.scores).max()):
            own = test.group_of_bin == group
            _, words = wording.surplus(context, test.track, own, own.astype(float), np.zeros(BINS))
            clauses.append(
                f"{'higher' if test.sums[group] > 0 else 'lower'} than predicted where it is "
                f"{words}"
            )
    since, floor = labelled.times[rows][0], context.policy.tolerance("floor", name)
    worst = test.groups == np.abs(test.scores).argmax()
    return Finding(
        kind="meaning",
        severity="page"
        if effect >= floor and not _is_overlearnt(context, labelled, test, rows)
        else "notice",
        rank=Rank.CLUE,
        summary=(
            f"In the labelled predictions since {wording.moment(since)}, {name} no longer means "
            "what it "
            f"did in training: outcomes are {', and '.join(clauses)}."
        ),
        feature=name,
        effect=effect,
        holds=effect >= floor / 2,
        since=format_time(since),
        details={"labelled": len(sample), "examples": sample.ids[worst][-3:].tolist()},
    )
