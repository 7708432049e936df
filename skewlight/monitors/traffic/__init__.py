"""How the monitor follows traffic as it really comes: late, thin, in bursts, or from many sources.

- `present.py` tells old events from those about now.
- `sample_review.py` judges the explained sample, behind the counts and at the workers' pace.
- `short_runs.py` finds a gross fault in the latest few events, before they fill a block.
- `segment_breaks.py` finds a break in one segment. `confinement.py` tells which segments have a
  break that shows in all traffic. `segment_findings.py` makes one finding of the two.
- `rhythm.py` learns how long a model's traffic pauses.

`watch.py` is the way in to the last three.
"""
