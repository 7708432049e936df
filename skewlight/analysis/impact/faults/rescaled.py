"""A number in another unit: the true value times a factor, plus an offset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skewlight.analysis.impact.faults.base import Fault, Tense
from skewlight.analysis.impact.marginals import RELATIVE_ROUNDING, NumberMarginal, rounding_error
from skewlight.analysis.impact.mixture import rough_gain
from skewlight.analysis.impact.normal import Normal, Observed
from skewlight.drawing import formats
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

_OF_TIME_AND_BYTES = (7, 12, 24, 60, 365, 3600, 86_400, 8, 1024)
_IMPERIAL = (2.54, 25.4, 0.3048, 1.609344, 1.852, 0.45359237, 3.785411784)
_UNITS = np.r_[10.0 ** np.arange(1, 10), 2, 3.6, _OF_TIME_AND_BYTES, _IMPERIAL]
_USUAL_FACTORS = np.r_[_UNITS, 1 / _UNITS, -1]
#: A factor and an offset, by the scale in which a temperature arrives and the one that it should.
_TEMPERATURES = {
    ("Fahrenheit", "Celsius"): (1.8, 32.0),
    ("Celsius", "Fahrenheit"): (1 / 1.8, -32 / 1.8),
    ("Fahrenheit", "kelvins"): (1.8, -459.67),
    ("kelvins", "Fahrenheit"): (1 / 1.8, 459.67 / 1.8),
    ("kelvins", "Celsius"): (1.0, 273.15),
    ("Celsius", "kelvins"): (1.0, -273.15),
}
#: Parameters are searched for on this many rows.
_SEARCHED_ROWS = 1_500
_LEVELS = np.array([0.01, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 0.99])
#: Each of the commonest strange values is tried as the image of each of the commonest normal ones.
_STRANGE_MODES = 3
_NORMAL_MODES = 40
#: A parameter is refined by steps of these sizes, in shares of the feature's spread.
_MOVES = np.outer([-1, 1], 2.0 ** -np.arange(0, 9)).ravel()
_REFINEMENTS = 3
#: A factor nearer to 1 than this is better described as an offset.
_LEAST_FACTOR_CHANGE = 0.02
#: The jump at a break is measured between the means of this many rows on each side.
_JUMP_ROWS = 20
_FEWEST_STRETCHES = 10
#: A feature wanders slowly if neighbouring means differ by less than this share of their spread.
_SLOW_SHARE = 0.5


@dataclass(frozen=True)
class Rescaled(Fault):
    factor: float
    offset: float

    @property
    def complexity(self) -> float:
        if (self.factor, self.offset) in _TEMPERATURES.values():
            return 0.5
        by_factor = 0.5 if self.factor in _USUAL_FACTORS else 1.25
        return by_factor * (self.factor != 1) + (self.offset != 0) * (1 + (self.factor != 1))

    def likelihood_ratios(self, observed: Observed) -> Array:
        undone, *errors = _undo(observed.values, self.factor, self.offset, self.step)
        overall = observed.normal.numbers(self.column).probability_within(undone, *errors)
        normally = observed.probability(observed.values, self.step)
        return np.asarray(observed.given_the_row(undone, overall) / normally)

    def true_values(self, normal: Normal, rows: Rows) -> Array:
        values = rows.values[:, self.column]
        undone, half_widths, slack = _undo(values, self.factor, self.offset, self.step)
        return normal.numbers(self.column).snapped(undone, half_widths + slack)[:, None]

    def in_words(self, rows: Rows, tense: Tense) -> str:
        name = rows.features[self.column].name
        for (wrong, right), conversion in _TEMPERATURES.items():
            if conversion == (self.factor, self.offset):
                return f"{name} {tense.arrives} as if in {wrong} instead of {right}"
        factor = formats.number(self.factor)
        offset = formats.number(abs(self.offset), 2)
        if self.factor == 1:
            return (
                f"{name} {tense.arrives} about {offset} too {'high' if self.offset > 0 else 'low'}"
            )
        if self.offset:
            sign = "plus" if self.offset > 0 else "minus"
            return f"{name} {tense.arrives} as about {factor} times its true value {sign} {offset}"
        if self.factor == -1:
            return f"{name} {tense.arrives} with the wrong sign"
        if self.factor < 0:
            return f"{name} {tense.arrives} as about {factor} times its true value"
        if self.factor > 1:
            return f"{name} {tense.arrives} about {factor} times too large"
        return f"{name} {tense.arrives} about {formats.number(1 / self.factor)} times too small"

    def describe(self, rows: Rows) -> dict[str, Any]:
        kind = "offset" if self.factor == 1 else "factor and offset" if self.offset else "factor"
        return {"kind": kind, "factor": self.factor, "offset": self.offset}


def _undo(
    values: Array, factor: Array | float, offset: Array | float, step: float
) -> tuple[Array, Array, Array]:
    """The true values, and how far off the rounding of the values and of the offset leaves them."""
    half_widths = np.maximum(rounding_error(values), step / 2) / np.abs(factor)
    return (values - offset) / factor, half_widths, RELATIVE_ROUNDING * np.abs(offset / factor)


def propose(observed: Observed, step: float) -> list[Fault]:
    """The likeliest usual factor, any factor, offset, temperature scale, and factor with offset."""
    values = observed.values[np.isfinite(observed.values)]
    normal_values = observed.normal.rows.values[:, observed.column]
    normal_values = normal_values[np.isfinite(normal_values)]
    if not len(values) or not len(normal_values) or values.min() == values.max():
        return []
    search = _Search(observed.normal.numbers(observed.column), normal_values, values, step)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        parameters = [
            search.best(_USUAL_FACTORS, 0.0),
            search.any_factor(),
            search.any_offset(),
            search.best(*np.transpose(list(_TEMPERATURES.values()))),
            search.factor_and_offset(),
        ]
    # A factor so small that rounding leaves almost nothing of the values is no change of unit.
    spread = observed.normal.numbers(observed.column).spread
    return [
        Rescaled(observed.column, step, factor, offset)
        for factor, offset in parameters
        if abs(factor) * spread >= step and (offset or abs(factor - 1) >= _LEAST_FACTOR_CHANGE)
    ]


def continuous_at_the_start(fault: Rescaled, observed: Observed) -> Rescaled:
    """Correct an offset in every row by the jump at its first row.

    A feature such as the weather wanders so far that its distributions tell little about the size
    of an offset. But it wanders slowly, so the rows just before and after the break tell more.
    """
    before = observed.normal.rows.values[:, fault.column]
    before = before[np.isfinite(before)]
    after = observed.values[np.isfinite(observed.values)]
    stretches = len(before) // _JUMP_ROWS
    if fault.factor != 1 or stretches < _FEWEST_STRETCHES or not observed.normal.is_live:
        return fault
    means = before[-stretches * _JUMP_ROWS :].reshape(stretches, _JUMP_ROWS).mean(axis=1)
    error = np.diff(means).std()
    jump = after[:_JUMP_ROWS].mean() - means[-1]
    if error > _SLOW_SHARE * means.std() or abs(jump - fault.offset) < 2 * error:
        return fault
    marginal = observed.normal.numbers(fault.column)
    moves = jump - fault.offset + error * np.linspace(-1, 1, 201)
    if marginal.step:
        moves = marginal.step * np.unique(np.round(moves / marginal.step))
    offset = _Search(marginal, before, after, fault.step).best(1.0, fault.offset + moves)[1]
    return replace(fault, offset=offset) if offset else fault


class _Search:
    """Finds a factor and an offset by the likelihood of the values alone.

    Where values lie on a grid, only the exact parameter fits, and no gradient leads to it. So the
    search starts from parameters that map a frequent value exactly onto a normal one.
    """

    def __init__(self, marginal: NumberMarginal, normal_values: Array, values: Array, step: float):
        self._marginal = marginal
        self._step = step
        searched = values[:: -(-len(values) // _SEARCHED_ROWS)]
        self._values, self._counts = np.unique(searched, return_counts=True)
        self._normally = marginal.probability(self._values, step)
        strange = self._strange(values)
        self._strange_values, counts = np.unique(strange, return_counts=True)
        self._strange_modes = self._strange_values[np.argsort(-counts, kind="stable")]
        self._strange_modes = self._strange_modes[:_STRANGE_MODES]
        commonest = np.argsort(-marginal.known_counts, kind="stable")[:_NORMAL_MODES]
        self._normal_modes = marginal.known[commonest]
        self._normal_quantiles = np.quantile(normal_values, _LEVELS)
        #: Shape (2, levels): of all values, and of the strange ones.
        self._quantiles = np.array([np.quantile(part, _LEVELS) for part in (values, strange)])

    def _strange(self, values: Array) -> Array:
        """The values that are most surely affected. All of them, if none stands out."""
        is_strange = self._marginal.is_foreign(values)
        if is_strange.sum() < 5:
            is_strange = (values < self._marginal.known[0]) | (values > self._marginal.known[-1])
        return values[is_strange] if is_strange.sum() >= 5 else values

    def best(self, factors: Array | float, offsets: Array | float) -> tuple[float, float]:
        """The likeliest of these pairs. Among equals, the first one wins."""
        factors, offsets = (array.ravel() for array in np.broadcast_arrays(factors, offsets))
        is_usable = np.isfinite(factors) & np.isfinite(offsets) & (factors != 0)
        factors = np.r_[1.0, factors[is_usable]]
        offsets = np.r_[0.0, offsets[is_usable]]
        undone = _undo(self._values, factors[:, None], offsets[:, None], self._step)
        ratios = self._marginal.probability_within(*undone) / self._normally
        winner = rough_gain(ratios, self._counts).round(1).argmax()
        return float(factors[winner]), float(offsets[winner])

    def any_factor(self) -> tuple[float, float]:
        gaps = np.diff(self._strange_values)
        gaps = gaps[gaps > rounding_error(self._strange_values[1:])]
        starts = np.r_[
            (self._quantiles / self._normal_quantiles).ravel(),
            np.divide.outer(self._strange_modes, self._normal_modes).ravel(),
            self._quantiles[0] / self._marginal.median,
            gaps.min(initial=np.inf) / np.float64(self._marginal.step),
        ]
        size = self._marginal.spread / max(abs(self._marginal.median), self._marginal.spread)
        return self._refined(
            self.best(np.unique(starts), 0.0),
            lambda factor, _: (
                _with_roundings(factor * 2.0 ** (size * np.r_[0, _MOVES] / 2), 1),
                0.0,
            ),
        )

    def any_offset(self) -> tuple[float, float]:
        grid = self._marginal.step
        by_quantiles = np.r_[
            (self._quantiles - self._normal_quantiles).ravel(),
            self._quantiles[0] - self._marginal.median,
        ]
        mode = self._strange_modes[0]
        if grid:
            by_quantiles = mode - grid * np.round((mode - by_quantiles) / grid)
        by_modes = np.subtract.outer(self._strange_modes, self._normal_modes).ravel()
        moves = self._marginal.spread * _MOVES
        if grid:
            moves = np.unique(grid * np.round(np.r_[moves / grid, -1, 1]))
        return self._refined(
            self.best(1.0, np.unique(np.r_[by_modes, by_quantiles])),
            lambda _, offset: (1.0, offset + np.r_[0, moves]),
        )

    def factor_and_offset(self) -> tuple[float, float]:
        inner = slice(1, -1)
        normal_quantiles = self._normal_quantiles[inner]
        centred = normal_quantiles - normal_quantiles.mean()
        factors = self._quantiles[:, inner] @ centred / (centred @ centred)
        offsets = self._quantiles[:, inner].mean(axis=1) - factors * normal_quantiles.mean()
        moves = np.r_[0, _MOVES[np.abs(_MOVES) < 0.2][::2]]
        stretches, shifts = np.meshgrid(1 + moves, moves * self._marginal.spread)

        def neighbours(factor: float, offset: float) -> tuple[Array, Array]:
            """A stretch leaves the median where it is."""
            return factor * stretches, offset + factor * (
                shifts + self._marginal.median * (1 - stretches)
            )

        return self._refined(self.best(factors, offsets), neighbours)

    def _refined(
        self, start: tuple[float, float], neighbours: Callable[[float, float], tuple[Any, Any]]
    ) -> tuple[float, float]:
        """A pattern search. The `neighbours` of a pair include the pair itself."""
        for _ in range(_REFINEMENTS):
            better = self.best(*neighbours(*start))
            if better == start:
                break
            start = better
        return start


def _with_roundings(factors: Array, count: int) -> Array:
    """People type factors such as 1.6 or 1.609, so the first `count` are also tried like that."""
    rounded = [float(f"{factor:.{digits}g}") for factor in factors[:count] for digits in (2, 3, 4)]
    return np.r_[rounded, factors]
