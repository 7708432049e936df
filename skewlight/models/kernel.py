"""Running a tensor function on any number of items without compiling again."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.models import backend
from skewlight.models.framework import Framework
from skewlight.schema.base import Array

log = logging.getLogger(__name__)

#: Evaluations per step of the CPU loop: their activations then stay in the cache.
_CPU_STEP = 1024
#: Evaluations that a call has room for. Unused room is still copied, so small calls get less.
_CPU_CAPACITIES = (1 << 10, 1 << 12, 1 << 15)
_GPU_LARGEST, _GPU_SMALLEST = 1 << 20, 1 << 13
#: Bytes held per activation: four, and as much again thrice for gradients and XLA's scratch.
_BYTES_PER_ACTIVATION = 16
#: A large network's step on a CPU: at most this many evaluations, and about this many activations.
_LARGE_CPU_STEP, _LARGE_CPU_ACTIVATIONS = 64, 1 << 24


class Kernel:
    """A compiled function of arrays that share their first axis, the items.

    A call is padded to the next of a few sizes. On a CPU a loop inside it takes equal steps over
    only the items that are filled, so a result does not depend on its batch. A `large` network
    takes one step a call there, outside XLA, whose convolutions are up to six times slower.
    After running out of memory the sizes are halved and the work goes on. Thread-safe.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        evaluations_per_item: int,
        activations: int,
        large: bool = False,
        *,
        framework: Framework,
    ):
        self._framework = framework
        self._function, self._evaluations_per_item = function, evaluations_per_item
        self._compiled: dict[tuple[int, int], Callable[..., Any]] = {}
        self._lock = threading.Lock()
        memory = self._framework.device.memory
        self._on_gpu = memory is not None
        self._large = large
        if memory is None and large:
            evaluations = min(_LARGE_CPU_STEP, _LARGE_CPU_ACTIVATIONS // activations)
        elif memory is None:
            evaluations = _CPU_STEP if evaluations_per_item > 8 else _CPU_STEP // 4
        else:
            evaluations = min(_GPU_LARGEST, memory // 4 // (_BYTES_PER_ACTIVATION * activations))
        self._step = 1 << (max(1, evaluations // evaluations_per_item).bit_length() - 1)
        self._smallest = max(1, _GPU_SMALLEST // max(8, evaluations_per_item))
        if large:
            self._smallest = max(1, self._step // 16)

    @property
    def compilations(self) -> int:
        return len(self._compiled)

    def __call__(self, *arrays: Array) -> Array:
        results, done, total = [], 0, len(arrays[0])
        while done < total:
            largest = self._step
            capacity, step = self._shape(total - done, largest)
            try:
                results.append(
                    self._run([a[done : done + capacity] for a in arrays], capacity, step)
                )
                done += capacity
            except Exception as error:
                if step == 1 or not backend.is_out_of_memory(error):
                    raise
                self._step = min(self._step, step // 2)
                log.warning("Out of memory; going on with batches of %d.", self._step)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _shape(self, items: int, largest: int) -> tuple[int, int]:
        if self._large and not self._on_gpu:
            return largest, largest
        if not self._on_gpu:
            sizes = [size // self._evaluations_per_item for size in _CPU_CAPACITIES]
            sizes = [size for size in sizes if size > largest] or [2 * largest]
            return next((size for size in sizes if size >= items), sizes[-1]), largest
        size = largest
        while size // 4 >= max(items, self._smallest):
            size //= 4
        return size, size

    def _run(self, arrays: list[Array], capacity: int, step: int) -> Array:
        filled = len(arrays[0])
        inputs = [np.array(-(-filled // step), np.int32)]
        for array in arrays:
            if filled < capacity:
                padded = np.zeros((capacity, *array.shape[1:]), array.dtype)
                padded[:filled] = array
            inputs.append(padded if filled < capacity else array)
        with self._lock:
            if (capacity, step) not in self._compiled:
                looped = self._looped(capacity, step)
                self._compiled[capacity, step] = self._framework.compile(
                    looped, inputs, self._on_gpu or not self._large
                )
        return np.asarray(self._compiled[capacity, step](*inputs))[:filled]

    def _looped(self, capacity: int, step: int) -> Callable[..., Any]:
        ops = self._framework.ops

        def run_step(index: Any, arrays: tuple[Any, ...]) -> Any:
            pieces = [
                ops.slice(a, (index * step,) + (0,) * (len(a.shape) - 1), (step, *a.shape[1:]))
                for a in arrays
            ]
            return self._function(*pieces)

        def looped(steps: Any, *arrays: Any) -> Any:
            if capacity == step:
                return self._function(*arrays)
            # Traced for its shape alone; the compiler drops it.
            shape = tuple(run_step(0, arrays).shape[1:])
            results = self._framework.loop(
                lambda index: run_step(index, arrays), steps, (capacity // step, step, *shape)
            )
            return ops.reshape(results, (capacity, *shape))

        return looped
