"""What a break was, and whose decisions it changed.

1. `traffic` reads a sample of the ledger's rows around an alert.
2. `normal` describes each feature before the break. `diagnosis` finds the fault in `faults/` that
   best turns those values into the later ones, and `period` finds its first and last event.
3. `repair` undoes the faults, and `rescoring` decides the repaired rows again.
4. `assessment` puts the result into an alert's headline. `listing` lists the changed decisions.

Only `rescoring` needs the model. A monitor, which has none, uses `approximation` in its place.
"""
