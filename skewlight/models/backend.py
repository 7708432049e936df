"""Starting Keras and TensorFlow quietly, and with the settings that explanations need."""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from skewlight.models.base import require

_STARTUP_LOCK = threading.Lock()


@cache
def load_keras() -> Any:
    """Import Keras. Without TensorFlow it runs on JAX, unless KERAS_BACKEND says otherwise."""
    if importlib.util.find_spec("tensorflow") is None:
        os.environ.setdefault("KERAS_BACKEND", "jax")
    with _starting_up():
        keras = require("keras", "jax")
    if keras.backend.backend() == "tensorflow":
        load_tensorflow()
    return keras


@cache
def load_tensorflow() -> Any:
    """Import TensorFlow, and set it to compute in full 32-bit precision."""
    with _starting_up():
        tf = require("tensorflow", "gpu")
        # TF32 keeps only three digits, so its errors would be larger than small attributions.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        # XLA prints a message at its first compilation, so compile once while output is hidden.
        tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.constant(0))
    return tf


def is_out_of_memory(error: BaseException) -> bool:
    """Whether TensorFlow, JAX or Python raised this error for lack of memory."""
    exhausted = "ResourceExhausted" in type(error).__name__ or "RESOURCE_EXHAUSTED" in str(error)
    return exhausted or isinstance(error, MemoryError)


@contextmanager
def _starting_up() -> Iterator[None]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Several workers, and the model server itself, may share one GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Models load side by side, and two threads must not redirect standard error at once.
    with _STARTUP_LOCK, _silenced_stderr():
        yield


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    """Hide standard error. TensorFlow's C++ code ignores the log level while it starts."""
    sys.stderr.flush()
    original_stderr = os.dup(2)
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original_stderr, 2)
        os.close(original_stderr)
