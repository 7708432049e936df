"""Compiling and differentiating with TensorFlow, for SavedModels and Keras models."""

from collections.abc import Callable
from functools import cache
from typing import Any

from skewlight.models.backend import load_tensorflow
from skewlight.models.framework import ASSUMED_GPU_MEMORY_BYTES, ArrayOps, Device, Framework


@cache
def tensorflow_framework() -> Framework:
    return _TensorFlow(load_tensorflow())


class _TensorFlow(Framework):
    def __init__(self, tf: Any):
        self._tf = tf
        self.device = _find_device(tf)
        self.ops = ArrayOps(
            bitwise_and=tf.bitwise.bitwise_and,
            clip=tf.clip_by_value,
            concatenate=tf.concat,
            log=tf.math.log,
            matmul=tf.matmul,
            mean=self._mean,
            not_equal=tf.not_equal,
            reshape=tf.reshape,
            square=tf.square,
            stack=tf.stack,
            sum=tf.reduce_sum,
            take=tf.gather,
            transpose=tf.transpose,
            where=tf.where,
            zeros=tf.zeros,
            cast=tf.cast,
            relu=tf.nn.relu,
            resize=tf.image.resize,
            slice=tf.slice,
        )

    def compile(
        self, function: Callable[..., Any], examples: list[Any], fuse: bool = True
    ) -> Callable[..., Any]:
        tf = self._tf
        specs = [tf.TensorSpec(example.shape, example.dtype) for example in examples]
        traceable = tf.function(function, jit_compile=fuse, autograph=False)
        traced = traceable.get_concrete_function(*specs)
        # The public call checks every argument again, which takes longer than a small model does.
        return lambda *arrays: traced._call_flat(
            list(map(tf.constant, arrays)), traced.captured_inputs
        )

    def values_and_gradient(self, function: Callable[[Any], Any], point: Any) -> tuple[Any, Any]:
        with self._tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(point)
            values = function(point)
        return values, tape.gradient(values, point, unconnected_gradients="zero")

    def loop(self, step: Callable[[Any], Any], count: Any, shape: tuple[int, ...]) -> Any:
        tf = self._tf
        empty = tf.TensorArray(tf.float32, size=shape[0], element_shape=shape[1:])
        _, results = tf.while_loop(
            lambda index, results: index < count,
            lambda index, results: (index + 1, results.write(index, step(index))),
            (0, empty),
        )
        return results.stack()

    def as_input(self, array: Any) -> Any:
        return self._tf.convert_to_tensor(array)

    def _mean(self, tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
        """The mean, added up in 32 bits. TensorFlow would add 16-bit floats in 16 bits."""
        tf = self._tf
        wide = tf.cast(tensor, "float32") if tensor.dtype.size < 4 else tensor
        return tf.cast(tf.reduce_mean(wide, axis, keepdims), tensor.dtype)


def _find_device(tf: Any) -> Device:
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return Device("CPU (TensorFlow)")
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
    return Device(f"{name} (TensorFlow)", ASSUMED_GPU_MEMORY_BYTES)
