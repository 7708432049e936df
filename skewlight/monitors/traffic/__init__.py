"""How the monitor follows traffic as it really comes: late, thin, in bursts, or from many sources.

- `present.py` tells old events from those about now.
- `sample_review.py` judges the explained sample, behind the counts and at the workers' pace.
- `short_runs.py` finds a gross fault in the latest few events, before they fill a block.
- `segments.py` finds a break in one segment, and says when a break is confined to some.
- `rhythm.py` learns how long a model's traffic pauses.
"""
