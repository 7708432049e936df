"""Loading models, and putting them into the form that explainers work on.

`format.py` says what a model format is, and `registry.py` finds the formats. Each built-in format
has a subfolder with three modules: its `format`, its `adapter` and its `untouched` model.
"""
