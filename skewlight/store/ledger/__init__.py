"""The ledger: every prediction and every label, in columns.

Its rows lie in *parts*. A consumer stores each poll as a *batch*, which is compressed Arrow in the
database. *Folding* later turns batches into Parquet *files*. The database lists all parts, so one
transaction can swap some for others. docs/ledger.md describes the layout.
"""
