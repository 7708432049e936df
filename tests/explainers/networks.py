"""Keras networks that a test writes as one expression."""

from skewlight.models.backend import load_keras


def functional_network(width, build_output):
    """A network of `width` inputs, whose output is `build_output(inputs, keras)`."""
    keras = load_keras()
    inputs = keras.Input((width,))
    return keras.Model(inputs, build_output(inputs, keras))
