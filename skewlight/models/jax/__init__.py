"""JAX, on which Keras models can run."""
