"""Spare the checks the blocks in which they would find nothing.

The checks take some milliseconds for each block, and most blocks are quiet. A *screen* tests many
blocks at once, in arrays and with lower limits than the checks have. Its verdict on a block depends
only on the traffic up to that block, so a replay checks the same blocks as the live run did.
"""
