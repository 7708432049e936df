"""The consumer reads a model's live predictions, counts them all, and keeps a sample to explain.

Start with `loop.py`. It polls a source (`sources/`), turns a server's own log format into events
(`formats/`), decodes and samples the events (`intake.py`), and stores the result (`storing.py`).
"""
