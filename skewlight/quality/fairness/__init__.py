"""Fairness: how a model treats the groups of each column that `register --protected` names.

`reading` gives the figures, from the ledger (`tallies`, `figures`) and from the explained sample
(`gaps`). The alert on a limit is in `skewlight.monitors.fairness`.
"""
