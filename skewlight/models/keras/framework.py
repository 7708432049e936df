"""The framework that Keras runs its models on."""

from skewlight.models.backend import load_keras
from skewlight.models.framework import Framework
from skewlight.models.jax.framework import jax_framework
from skewlight.models.tensorflow.framework import tensorflow_framework


def keras_framework() -> Framework:
    """TensorFlow or JAX. Keras chooses once for the process, by the variable KERAS_BACKEND."""
    on_jax = load_keras().backend.backend() == "jax"
    return jax_framework() if on_jax else tensorflow_framework()
