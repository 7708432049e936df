"""How a compiled kernel runs a batch that is too large for the device."""

import numpy as np

from skewlight.models.keras.framework import keras_framework
from skewlight.models.kernel import Kernel


def test_a_kernel_halves_its_batch_after_running_out_of_memory():
    def double(items):
        if items.shape[0] > 32:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
        return items * 2

    kernel = Kernel(double, 1, 2, framework=keras_framework())
    items = np.arange(3000, dtype=np.float32).reshape(-1, 2)
    assert (kernel(items) == 2 * items).all()
