"""The interface between Integrated Gradients and a rule of numerical integration (quadrature).

A *node* is a point on the path from the baseline to the row, at which the gradient is evaluated.
A rule decides where the nodes lie, and estimates the error of its integrals.
"""

from typing import Protocol

from skewlight.explainers.base import Games
from skewlight.schema.arrays import Array


class Quadrature(Protocol):
    """The integrals along the straight paths of one batch of games, as far as they are known."""

    @property
    def integrals(self) -> Array:
        """The first output's integral for each unit, shape (games, units)."""

    @property
    def evaluations(self) -> Array:
        """How many gradients have been computed so far, shape (games,)."""

    def row_errors(self, jump_errors: Array) -> Array:
        """Each row's expected L1 error, shape (rows,).

        It includes `jump_errors`, shape (games,), which are those of the jumps to missing values.
        """

    def refine(self, error_ratios: Array) -> bool:
        """Add nodes for each row whose ratio of error to error bound is above 1.

        Returns False if no node was added, because no row needs more or may have more.
        """

    def integrate_output(self, output: int) -> Array:
        """Another output's integrals on the same nodes, shape (games, units)."""


class QuadratureRule(Protocol):
    """A rule for one network. It is thread-safe, since all changing state is in a `Quadrature`."""

    #: The attributions' sum may miss the output's change by this share of the error bound.
    max_gap_share: float

    def start(self, paths: Games, budget: int) -> Quadrature:
        """Evaluate the first nodes. No game will get many more than `budget` nodes in all."""
