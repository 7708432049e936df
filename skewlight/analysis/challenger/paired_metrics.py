"""The differences in quality between two versions on the same rows, with intervals.

Both versions get the easy rows right and the hard ones wrong, so a difference is known far more
precisely than either figure. Its interval comes from the delete-a-group jackknife (Kott, 2001),
which serves every metric and needs only a summary of each group.
"""

from itertools import accumulate
from typing import Any

import numpy as np
from scipy import special

from skewlight.quality.metrics import CONFIDENCE, LOWER_IS_BETTER, measure, metric_names
from skewlight.quality.summary import Summary, merge_summaries, summarise
from skewlight.quality.tally import groups_of
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output

_GROUPS = 64
#: With fewer labelled rows than this, no interval is worth reading.
FEWEST_LABELS = 30

#: A version's predictions, shape (rows, outputs), and its decisions.
Answers = tuple[Array, Array]


class PairedMetrics:
    def __init__(self, output: Output):
        self._output = output
        #: By group, the summaries of the champion and of the challenger.
        self._groups: dict[int, list[Summary]] = {}
        self._random = np.random.default_rng(0)
        self.rows = 0

    def add(self, champion: Answers, challenger: Answers, labels: Array) -> None:
        """Every row must have a label. A row counts as scored only if both versions scored it."""
        if not len(labels):
            return
        self.rows += len(labels)
        is_unscored = np.isnan(champion[0][:, :1]) | np.isnan(challenger[0][:, :1])
        sides = [
            (np.where(is_unscored, np.nan, predictions), decisions)
            for predictions, decisions in (champion, challenger)
        ]
        for group, rows in groups_of(self._random.integers(_GROUPS, size=len(labels))):
            summaries = [
                summarise(self._output, predictions[rows], decisions[rows], labels[rows])
                for predictions, decisions in sides
            ]
            self._groups[group] = _merged(self._groups.get(group), summaries)

    def lines(self) -> list[dict[str, Any]]:
        """A line for each metric that both versions define. The difference is challenger's less."""
        if self.rows < FEWEST_LABELS:
            return []
        groups = list(self._groups.values())
        before = [None, *accumulate(groups, _merged)]
        after = [*reversed(list(accumulate(reversed(groups), _merged))), None]
        champion, challenger = self._values(before[-1])
        replicates = [
            self._values(_merged(before[left_out], after[left_out + 1]))
            for left_out in range(len(groups))
        ]
        lines = []
        for name in metric_names(self._output):
            if all(
                name in values for pair in [(champion, challenger), *replicates] for values in pair
            ):
                differences = np.array([second[name] - first[name] for first, second in replicates])
                lines.append(_line(name, champion[name], challenger[name], differences))
        return lines

    def _values(self, summaries: list[Summary] | None) -> list[dict[str, float]]:
        return [
            {name: interval.value for name, interval in measure(self._output, summary).items()}
            for summary in summaries or ()
        ]


def _merged(first: list[Summary] | None, second: list[Summary] | None) -> list[Summary]:
    if first is None or second is None:
        return first or second or []
    return [merge_summaries(pair) for pair in zip(first, second, strict=True)]


def _line(name: str, champion: float, challenger: float, replicates: Array) -> dict[str, Any]:
    freedom = len(replicates) - 1
    quantile = special.stdtrit(freedom, (1 + CONFIDENCE) / 2)
    margin = float(quantile * np.sqrt(freedom * replicates.var()))
    difference = challenger - champion
    gain = -difference if name in LOWER_IS_BETTER else difference
    if name == "bias":
        gain = abs(champion) - abs(challenger)
    better = None
    # Two equal models differ by rounding alone, and then so little that the margin is no guide.
    if abs(gain) > max(margin, 1e-6 * abs(champion)):
        better = "challenger" if gain > 0 else "champion"
    return {
        "metric": name,
        "champion": champion,
        "challenger": challenger,
        "difference": difference,
        "low": difference - margin,
        "high": difference + margin,
        "better": better,
    }
