"""The benchmarks. Run each from the project folder as `python -m benchmarks.NAME`.

docs/benchmarks.md gives the figures and the methods.
"""
