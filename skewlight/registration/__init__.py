"""Building a bundle from a model and its training table."""
