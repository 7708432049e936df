"""Telling broken data from a population that has moved. Only counts are read.

- `comparisons` lists the windows that are compared: steps, roll-outs and the first traffic.
- `habits` holds what each feature did by itself in the reference.
- `signs` says whether the change between two histograms is a break.
- `tracking` finds new breaks after each block, and follows each until it ends.
"""
