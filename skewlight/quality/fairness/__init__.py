"""Fairness: how a model treats the groups of each column that `register --protected` names.

`reading` gives the figures, from the ledger (`tallies`, `figures`) and from the explained sample
(`gaps`). `watch` follows the ratios of decision rates, and reports one that is below its limit.
"""
