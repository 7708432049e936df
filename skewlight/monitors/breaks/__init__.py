"""Telling broken data from a population that has moved. No explanation is needed for it.

- `comparisons` lists the windows that are compared: steps, roll-outs and the first traffic.
- `habits` holds what each feature did by itself in the reference.
- `signs` says whether the change between two histograms is a break.
- `search` applies that to the latest traffic, and rules out what a population does.
- `disagreement` finds a feature that no longer fits the rest of its row.
- `tracking` is the way in. It runs the others after each block, and follows each break to its end.
"""
