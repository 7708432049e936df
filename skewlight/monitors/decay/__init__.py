"""Decay: a material fall in quality, found in all of the ledger's predictions and labels.

`watch.py` takes a version's rows in blocks, in time order. `signals.py` measures each block, and
`cusum.py` adds up the evidence. Once that suffices, `reports.py` reads the rows again, and says
what fell, since when, and where.
"""
