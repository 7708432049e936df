"""Feature attribution: how much each feature moved a model's output away from a baseline's.

Start at `explainer.py`. The methods are listed in `methods.py`, and `base.py` defines the call
shape and the terms that they share.
"""
