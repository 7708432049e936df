"""What an explainer needs from a deep learning framework: compile, gradient, device and arrays.

Each network carries its own `Framework`, so one process can serve models of several frameworks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

#: Used where a framework does not tell a GPU's size. A batch that does not fit is halved.
ASSUMED_GPU_MEMORY_BYTES = 8 << 30


@dataclass(frozen=True)
class Device:
    """The processor that a framework computes on."""

    name: str
    #: Bytes of GPU memory, or None on a CPU.
    memory: int | None = None


@dataclass(frozen=True)
class ArrayOps:
    """The operations on tensors that explainers use. Each works like numpy's of the same name."""

    bitwise_and: Callable[..., Any]
    clip: Callable[..., Any]
    concatenate: Callable[..., Any]
    log: Callable[..., Any]
    matmul: Callable[..., Any]
    mean: Callable[..., Any]
    not_equal: Callable[..., Any]
    reshape: Callable[..., Any]
    square: Callable[..., Any]
    stack: Callable[..., Any]
    sum: Callable[..., Any]
    take: Callable[..., Any]
    transpose: Callable[..., Any]
    where: Callable[..., Any]
    zeros: Callable[..., Any]

    # Numpy has no functions of these names.
    #: Takes a tensor and the name of a type.
    cast: Callable[[Any, str], Any]
    relu: Callable[[Any], Any]
    #: Takes images of shape (rows, height, width, channels) and a new height and width. Bilinear.
    resize: Callable[[Any, Sequence[int]], Any]
    #: Takes a tensor, and the start and the size on each axis. The starts may be tensors.
    slice: Callable[[Any, Sequence[Any], Sequence[int]], Any]


class Framework(ABC):
    """TensorFlow or JAX, behind the few calls that explainers make."""

    ops: ArrayOps
    device: Device

    @abstractmethod
    def compile(
        self, function: Callable[..., Any], examples: list[Any], fuse: bool = True
    ) -> Callable[..., Any]:
        """Compile for exactly the shapes and types of `examples`. The result takes numpy arrays.

        If `fuse` is false, the graph runs without the XLA compiler where the framework allows it.
        """

    @abstractmethod
    def values_and_gradient(self, function: Callable[[Any], Any], point: Any) -> tuple[Any, Any]:
        """A function's values, and the gradient of their sum."""

    def gradient(self, function: Callable[[Any], Any], point: Any) -> Any:
        """The gradient of a scalar function."""
        return self.values_and_gradient(function, point)[1]

    @abstractmethod
    def loop(self, step: Callable[[Any], Any], count: Any, shape: tuple[int, ...]) -> Any:
        """Inside a compiled function, stack the results of `step(0)` to `step(count - 1)`.

        The result is a float32 tensor of `shape`. It holds zeros from the position `count` on.
        """

    @abstractmethod
    def as_input(self, array: Any) -> Any:
        """A numeric numpy array in the form that a model's layers take outside compiled code."""
