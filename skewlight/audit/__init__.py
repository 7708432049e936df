"""The audit log: its entries, and the ways to review, export, hold and erase what it stores.

The log has two kinds of member. A record is a prediction with its explanation. An entry is anything
else that happened, such as a verdict or an erasure. The `sealing` package signs both kinds, so that
a later change can be detected.
"""
