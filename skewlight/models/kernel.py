"""Running a tensor function on any number of items, with only a few compilations.

A compiled function takes arrays of one fixed shape. So the items are split into batches, and each
batch is padded to one of a few sizes. An *item* is usually one row to explain. It may need many
*evaluations* of the network, such as one for each coalition.
"""

import logging
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.models import backend
from skewlight.models.framework import Framework
from skewlight.schema.arrays import Array

log = logging.getLogger(__name__)

#: The activations of this many evaluations stay in the CPU's cache.
_CPU_STEP_EVALUATIONS = 1024
#: The sizes of a call on a CPU. Padding is copied too, so a call with few items gets a small size.
_CPU_CAPACITY_EVALUATIONS = (1 << 10, 1 << 12, 1 << 15)
#: The largest call on a GPU, however much memory it has.
_GPU_MAX_EVALUATIONS = 1 << 20
#: The smallest call on a GPU. Each further size would cost one more compilation.
_GPU_MIN_EVALUATIONS = 1 << 13
#: An item of at most this many evaluations is cheap. Such items get smaller calls.
_CHEAP_ITEM_EVALUATIONS = 8
#: Four bytes for the float, and three times as much for gradients and XLA's temporary buffers.
_BYTES_PER_ACTIVATION = 16
#: The most evaluations in one step of a network for images or texts, on a CPU.
_LARGE_CPU_STEP_EVALUATIONS = 64
#: The most activations in such a step, which limits the memory that it takes.
_LARGE_CPU_STEP_ACTIVATIONS = 1 << 24


class Kernel:
    """A compiled function of arrays whose first axis is the items. It is thread-safe.

    Each compiled call has room for `capacity` items, and works on `step` items at a time:

    - On a CPU, a loop takes equal steps over the items and skips the padding. Because the steps
      are equal, an item's result does not depend on the size of its batch.
    - A `large` network on a CPU takes one step in each call. It runs without XLA, whose
      convolutions are up to six times slower there.
    - On a GPU, each call is one step.

    When memory runs out, the step is halved and the work goes on.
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
        self._function = function
        self._evaluations_per_item = evaluations_per_item
        self._large = large
        self._on_gpu = framework.device.memory is not None
        #: By capacity and step.
        self._compiled: dict[tuple[int, int], Callable[..., Any]] = {}
        self._lock = threading.Lock()
        items_per_step = max(1, self._evaluations_per_step(activations) // evaluations_per_item)
        self._max_step = _round_down_to_power_of_two(items_per_step)
        if large:
            self._min_gpu_step = max(1, self._max_step // 16)
        else:
            item_cost = max(_CHEAP_ITEM_EVALUATIONS, evaluations_per_item)
            self._min_gpu_step = max(1, _GPU_MIN_EVALUATIONS // item_cost)

    @property
    def compilations(self) -> int:
        return len(self._compiled)

    def __call__(self, *arrays: Array) -> Array:
        results = []
        start = 0
        item_count = len(arrays[0])
        while start < item_count:
            capacity, step = self._choose_sizes(item_count - start)
            batch = [array[start : start + capacity] for array in arrays]
            try:
                results.append(self._run(batch, capacity, step))
                start += capacity
            except Exception as error:
                if step == 1 or not backend.is_out_of_memory(error):
                    raise
                self._max_step = min(self._max_step, step // 2)
                log.warning("Out of memory; going on with batches of %d.", self._max_step)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _evaluations_per_step(self, activations: int) -> int:
        gpu_bytes = self._framework.device.memory
        if gpu_bytes is not None:
            # Other processes may share the GPU, so a step takes at most a quarter of it.
            usable_bytes = gpu_bytes // 4
            return min(_GPU_MAX_EVALUATIONS, usable_bytes // (_BYTES_PER_ACTIVATION * activations))
        if self._large:
            return min(_LARGE_CPU_STEP_EVALUATIONS, _LARGE_CPU_STEP_ACTIVATIONS // activations)
        if self._evaluations_per_item <= _CHEAP_ITEM_EVALUATIONS:
            return _CPU_STEP_EVALUATIONS // 4
        return _CPU_STEP_EVALUATIONS

    def _choose_sizes(self, item_count: int) -> tuple[int, int]:
        """The capacity and the step of the next call, when this many items are left."""
        step = self._max_step
        if self._on_gpu:
            while step // 4 >= max(item_count, self._min_gpu_step):
                step //= 4
            return step, step
        if self._large:
            return step, step
        capacities = [size // self._evaluations_per_item for size in _CPU_CAPACITY_EVALUATIONS]
        capacities = [size for size in capacities if size > step] or [2 * step]
        return next((size for size in capacities if size >= item_count), capacities[-1]), step

    def _run(self, arrays: list[Array], capacity: int, step: int) -> Array:
        item_count = len(arrays[0])
        step_count = np.array(math.ceil(item_count / step), np.int32)
        inputs = [step_count, *(_padded(array, capacity) for array in arrays)]
        with self._lock:
            if (capacity, step) not in self._compiled:
                use_xla = self._on_gpu or not self._large
                looped = self._looped(capacity, step)
                self._compiled[capacity, step] = self._framework.compile(looped, inputs, use_xla)
        return np.asarray(self._compiled[capacity, step](*inputs))[:item_count]

    def _looped(self, capacity: int, step: int) -> Callable[..., Any]:
        """The function to compile. It takes the number of steps, and then the padded arrays."""
        ops = self._framework.ops

        def slice_for_step(index: Any, array: Any) -> Any:
            starts = (index * step,) + (0,) * (len(array.shape) - 1)
            return ops.slice(array, starts, (step, *array.shape[1:]))

        def run_step(index: Any, arrays: tuple[Any, ...]) -> Any:
            return self._function(*[slice_for_step(index, array) for array in arrays])

        def looped(step_count: Any, *arrays: Any) -> Any:
            if capacity == step:
                return self._function(*arrays)
            # This step is traced only to learn the result's shape. The compiler removes it.
            item_shape = tuple(run_step(0, arrays).shape[1:])
            results = self._framework.loop(
                lambda index: run_step(index, arrays),
                step_count,
                (capacity // step, step, *item_shape),
            )
            return ops.reshape(results, (capacity, *item_shape))

        return looped


def _round_down_to_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def _padded(array: Array, length: int) -> Array:
    if len(array) == length:
        return array
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
