"""The only place where TensorFlow and JAX differ: start-up, compile, gradient and the device."""

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from skewlight.models.base import require

_ASSUMED_GPU_MEMORY = 8 << 30
_LOADING_KERAS = threading.Lock()


@dataclass(frozen=True)
class Device:
    name: str
    #: Bytes of GPU memory, or None on a CPU.
    memory: int | None = None


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    """TensorFlow's C++ start-up ignores its own log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@cache
def load_keras() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Several workers, and the model server itself, may share one GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if importlib.util.find_spec("tensorflow") is None:
        os.environ.setdefault("KERAS_BACKEND", "jax")
    # Models load side by side, and two threads must not redirect standard error at once.
    with _LOADING_KERAS, _silenced_stderr():
        keras = require("keras", "jax")
        if keras.backend.backend() == "tensorflow":
            tf = importlib.import_module("tensorflow")
            # TF32 keeps three digits, which would swamp small attributions.
            tf.config.experimental.enable_tensor_float_32_execution(False)
            # XLA announces its first compilation.
            tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.constant(0))
    return keras


def uses_jax() -> bool:
    return bool(load_keras().backend.backend() == "jax")


def compile_function(
    function: Callable[..., Any], examples: list[Any], fuse: bool = True
) -> Callable[..., Any]:
    """Compile for exactly these shapes and types. Without `fuse`, TensorFlow leaves out XLA."""
    if uses_jax():
        import jax

        with jax.default_matmul_precision("highest"):
            return jax.jit(function).lower(*examples).compile()
    import tensorflow as tf

    specs = [tf.TensorSpec(example.shape, example.dtype) for example in examples]
    traced = tf.function(function, jit_compile=fuse, autograph=False).get_concrete_function(*specs)
    # The public call checks every argument again, which takes longer than a small model does.
    return lambda *arrays: traced._call_flat(list(map(tf.constant, arrays)), traced.captured_inputs)


def gradient(function: Callable[[Any], Any], point: Any) -> Any:
    """The gradient of a scalar function."""
    return values_and_gradient(function, point)[1]


def values_and_gradient(function: Callable[[Any], Any], point: Any) -> tuple[Any, Any]:
    """A function's values, and the gradient of their sum."""
    if uses_jax():
        import jax

        values, pull_back = jax.vjp(function, point)
        return values, pull_back(jax.numpy.ones_like(values))[0]
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        values = function(point)
    return values, tape.gradient(values, point, unconnected_gradients="zero")


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = "ResourceExhausted" in type(error).__name__ or "RESOURCE_EXHAUSTED" in str(error)
    return exhausted or isinstance(error, MemoryError)


@cache
def current_device() -> Device:
    if uses_jax():
        import jax

        device = jax.devices()[0]
        if device.platform == "cpu":
            return Device("CPU (JAX)")
        memory = (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_GPU_MEMORY)
        return Device(f"{device.device_kind} (JAX)", memory)
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return Device("CPU (TensorFlow)")
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
    # TensorFlow does not tell a device's size; a batch that does not fit is halved.
    return Device(f"{name} (TensorFlow)", _ASSUMED_GPU_MEMORY)
