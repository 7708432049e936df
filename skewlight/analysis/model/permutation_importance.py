"""Permutation importance: Breiman (2001); Fisher, Rudin and Dominici (2019), arXiv 1801.01489."""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.mixing import Mixer
from skewlight.analysis.space import draw
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import Interval, estimate

_MOST_REPEATS = 32


@dataclass(frozen=True)
class Importance:
    #: What rises: the log-loss or the squared error; without labels, the squared change in output.
    measure: str
    rises: dict[str, Interval]


def permutation_importance(
    bundle: Bundle,
    rows: Rows,
    weights: Array,
    labels: Array | None,
    evaluations: int,
    blocks: Array | None = None,
) -> Importance:
    """The members of a group are permuted together. `evaluations` are for each player."""
    random, output, schema = np.random.default_rng(0), bundle.output, bundle.schema
    known = np.ones(len(rows), bool) if labels is None else ~np.isnan(labels)
    judged = random.permutation(np.flatnonzero(known))[:evaluations]
    repeats = min(_MOST_REPEATS, evaluations // len(judged))
    lenders = np.array([draw(weights, len(judged), random) for _ in range(repeats)])
    used, places = np.unique(np.vstack([judged, lenders]), return_inverse=True)
    mixer, places = Mixer(bundle, rows[used]), places.reshape(repeats + 1, -1)
    own = mixer.scores(places[0])

    def badness(scores: Array) -> Array:
        if labels is None:
            change = scores - own
            centred = output.scale == "centered-logit"
            return ((change - centred * change.mean(axis=1, keepdims=True)) ** 2).mean(axis=1)
        return output.losses(labels[judged], output.predictions(scores))

    rises, before = {}, badness(own)
    own_blocks = None if blocks is None else blocks[judged]
    for player, name in enumerate(schema.players):
        columns = np.flatnonzero(schema.player_of == player).tolist()
        after = [badness(scores) for scores in mixer.scores(places[0], (columns, places[1:]))]
        rise = np.mean(after - before, axis=0)
        rises[name] = estimate(rise[:, None], weights[judged], blocks=own_blocks).interval(0)
    measure = "log-loss" if output.classes else "squared error"
    return Importance(
        "squared change in output" if labels is None else measure,
        dict(sorted(rises.items(), key=lambda item: -item[1].value)),
    )
