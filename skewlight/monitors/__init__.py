"""From counts of live traffic to findings. For each block of about 250 events there are two steps:

1. Merge. `window_store` reads the block, and `history` adds its counts to the running totals.
2. Detect. `detection` finds the distributions that have shifted, and runs each check in `checks/`.

`alerts/correlation.py` then groups the findings into alerts. `service/model_monitor.py` calls the
three steps in turn. All thresholds are in `constants.py`.

These steps never wait for a worker. `traffic/` judges the explained sample afterwards. It also
deals with old events, thin traffic, segments and pauses.

The words that this package uses:

- A *track* is one histogram: of a feature, of an aspect of an image or text, or of the prediction.
- A *scope* is a part of the traffic: all of it, the rare predictions, or a registered slice.
- A *window* is the blocks from some start up to the latest one.
- A *player* is what receives one attribution: a feature, or a group of features.
"""
