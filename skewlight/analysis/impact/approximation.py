"""What the model would answer for repaired rows, estimated without running it.

A bundle keeps *backgrounds*: training rows whose scores are known with each feature moved to each
bin. A live row is taken to respond to the repair as the most similar background does. Its score
starts from the served one, so drift and accepted changes are allowed for.
"""

import numpy as np

from skewlight.analysis.impact.repair import Repaired
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import PROBABILITY_CLIP, Calibrator, logit
from skewlight.schema.rows import Rows

_ROWS_AT_ONCE = 1_000


class BackgroundScorer:
    def __init__(self, bundle: Bundle, columns: tuple[int, ...]):
        self._bundle = bundle
        self._columns = columns
        self._watched = list(bundle.manifest.watched)
        self._backgrounds = bundle.reference.backgrounds

    def faulty_predictions(self, rows: Rows, served: Array) -> Array:
        return np.where(np.isnan(served), self._answers(rows), served)

    def predictions(self, repaired: Repaired, served: Array) -> Array:
        binner = self._bundle.binner
        lost = repaired.lost
        bins = self._bins(repaired.faulty)
        scores, neighbours = self._match(bins, self._scores_of(served))
        scores = np.repeat(scores[:, None], len(lost.candidates) if lost else 1, axis=1)
        for column in self._columns:
            sound_bins = binner.bin_column(column, repaired.sound.values[:, column])[:, None]
            if lost and column in lost.columns:
                place = lost.columns.index(column)
                candidate_bins = binner.bin_column(column, lost.candidates[:, place])
                sound_bins = np.where(lost.is_lost[:, place, None], candidate_bins, sound_bins)
            responses = self._backgrounds.responses[column]
            scores[:, :, self._watched] += responses[neighbours[:, None], sound_bins]
            scores[:, :, self._watched] -= responses[neighbours, bins[:, column]][:, None]
        return self._bundle.output.predictions(scores)

    def _answers(self, rows: Rows) -> Array:
        """For a server that gave only classes."""
        unknown = np.full((len(rows), self._bundle.output.width), np.nan)
        return self._bundle.output.predictions(self._match(self._bins(rows), unknown)[0])

    def _bins(self, rows: Rows) -> Array:
        return self._bundle.binner.feature_bins(rows)

    def _scores_of(self, served: Array) -> Array:
        """The inverse of `Output.predictions`."""
        output = self._bundle.output
        calibrator = output.calibrator or Calibrator()
        if calibrator.x:
            served = np.interp(served, calibrator.y, calibrator.x)
        if output.link == "logit" and (output.width == 1 or output.one_vs_rest):
            served = logit(served)
        elif output.link != "identity":
            served = np.log(np.maximum(served, PROBABILITY_CLIP))
        return np.asarray((served - calibrator.intercept) / calibrator.slope)

    def _match(self, bins: Array, scores: Array) -> tuple[Array, Array]:
        """Each row's score, estimated where it is NaN, and the index of its nearest background.

        Two rows are near if their other features have like effects, and if the background gives
        the row's score once it has the row's faulty values.
        """
        backgrounds = self._backgrounds
        output = self._bundle.output
        curves = self._bundle.reference.tracks.curves
        others = np.setdiff1d(np.arange(bins.shape[1]), self._columns)
        effects = curves[others, backgrounds.bins[:, others]].reshape(len(backgrounds.bins), -1)
        contrast = output.contrast(np.array(self._watched)).T
        scores = scores.copy()
        neighbours = np.zeros(len(bins), int)
        for start in range(0, len(bins), _ROWS_AT_ONCE):
            piece = slice(start, start + _ROWS_AT_ONCE)
            row_effects = curves[others, bins[piece][:, others]].reshape(len(bins[piece]), -1)
            distances = (effects**2).sum(axis=1) - 2 * row_effects @ effects.T
            # Shape (backgrounds, rows, watched outputs).
            moves = sum(
                backgrounds.responses[column][:, bins[piece, column]] for column in self._columns
            )
            misses = (backgrounds.scores @ contrast)[:, None] + moves - scores[piece] @ contrast
            distances += np.nan_to_num(misses**2).sum(axis=2).T
            nearest = neighbours[piece] = distances.argmin(axis=1)
            estimates = backgrounds.scores[nearest].astype(float)
            estimates[:, self._watched] += np.asarray(moves)[nearest, np.arange(len(nearest))]
            scores[piece] = np.where(np.isnan(scores[piece]), estimates, scores[piece])
        return scores, neighbours
