"""Permutation importance: how much the loss rises when a feature takes another row's value.

Breiman (2001), "Random forests"; Fisher, Rudin and Dominici (2019), arXiv 1801.01489.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.inputs.mixing import RowMixer
from skewlight.analysis.inputs.sampling import shuffled_sample
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import Interval, estimate

#: A small table is permuted several times, but no more often than this.
_MAX_REPEATS = 32


@dataclass(frozen=True)
class Importance:
    """The permutation importance of each player, the largest first."""

    #: What rises: the log-loss or the squared error; without labels, the squared change in output.
    measure: str
    rises: dict[str, Interval]


def permutation_importance(
    bundle: Bundle,
    rows: Rows,
    weights: Array,
    labels: Array | None,
    evaluations_per_player: int,
    blocks: Array | None = None,
) -> Importance:
    """Permute each player in turn. The features of a group are permuted together.

    `weights`, `labels` and `blocks` have shape (rows,). A row whose label is NaN only donates
    its values to other rows.
    """
    output = bundle.output
    random = np.random.default_rng(0)
    eligible = np.arange(len(rows)) if labels is None else np.flatnonzero(~np.isnan(labels))
    tested = random.permutation(eligible)[:evaluations_per_player]
    repeats = min(_MAX_REPEATS, evaluations_per_player // len(tested))
    donors = np.array([shuffled_sample(weights, len(tested), random) for _ in range(repeats)])

    # Only the rows that are used are encoded, so they get new indexes in the mixer.
    used, mixer_indexes = np.unique(np.vstack([tested, donors]), return_inverse=True)
    mixer_indexes = mixer_indexes.reshape(repeats + 1, -1)
    tested_indexes = mixer_indexes[0]
    donor_indexes = mixer_indexes[1:]
    mixer = RowMixer(bundle, rows[used])
    original_scores = mixer.scores(tested_indexes)

    def row_losses(scores: Array) -> Array:
        if labels is None:
            return _squared_change(output, scores - original_scores)
        return output.losses(labels[tested], output.predictions(scores))

    original_losses = row_losses(original_scores)
    tested_blocks = None if blocks is None else blocks[tested]
    rises = {}
    for player, name in enumerate(bundle.schema.players):
        columns = np.flatnonzero(bundle.schema.player_of == player).tolist()
        scores_by_repeat = mixer.scores(tested_indexes, (columns, donor_indexes))
        permuted_losses = np.array([row_losses(scores) for scores in scores_by_repeat])
        rise = np.mean(permuted_losses - original_losses, axis=0)
        rises[name] = estimate(rise[:, None], weights[tested], blocks=tested_blocks).interval(0)
    if labels is None:
        measure = "squared change in output"
    else:
        measure = "log-loss" if output.classes else "squared error"
    return Importance(measure, dict(sorted(rises.items(), key=lambda item: -item[1].value)))


def _squared_change(output: Output, score_changes: Array) -> Array:
    """Each row's mean squared change, from changes of shape (rows, scores)."""
    if output.scale == "centered-logit":
        # A change that all classes share has no effect on their probabilities.
        score_changes = score_changes - score_changes.mean(axis=1, keepdims=True)
    return (score_changes**2).mean(axis=1)
