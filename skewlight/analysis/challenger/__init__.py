"""Champion and challenger: how another version would have done on the same predictions.

- `pairing` gives each of the champion's predictions the challenger's answer to the same row.
- `paired_metrics` measures the differences in quality, and `swaps` counts the swapped decisions.
- `contest` chooses the versions, and `judging` goes through the ledger once, with flat memory.
- `frames` offers the result to Python, and `question` to the pages.
"""
