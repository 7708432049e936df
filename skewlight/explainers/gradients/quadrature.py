"""What Integrated Gradients needs of a rule that places nodes along a path."""

from typing import Protocol

from skewlight.explainers.base import Games
from skewlight.schema.base import Array


class Quadrature(Protocol):
    """The integrals along the straight paths of one batch of games, as far as they are known."""

    @property
    def integrals(self) -> Array:
        """The first output's integral for each unit, shape (games, units)."""

    @property
    def evaluations(self) -> Array:
        """The gradients computed so far, shape (games,)."""

    def row_errors(self, jump_errors: Array) -> Array:
        """Each row's expected L1 error, with the errors of its games' jumps to missing values."""

    def refine(self, excess: Array) -> bool:
        """Add nodes for each row whose error is over its bound, which `excess` is the ratio to.

        Returns False if no row needs more nodes, or none that does may have more.
        """

    def integrate_output(self, output: int) -> Array:
        """A further output's integrals on the same nodes, shape (games, units)."""


class QuadratureRule(Protocol):
    """Thread-safe: all that changes during one call is in the `Quadrature`."""

    #: The attributions' sum may miss the output's change by this share of the error bound.
    largest_gap: float

    def start(self, paths: Games, budget: int) -> Quadrature:
        """Evaluate the first nodes. No game will get many more than `budget` in all."""
