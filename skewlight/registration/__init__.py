"""Building a bundle from a model and its training table. Start reading at `register.py`."""
