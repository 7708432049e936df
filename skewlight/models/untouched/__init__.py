"""What the formats' untouched models have in common.

An untouched model is a model as its own library calls it. Registration checks every adapter
against it, and explains it as a black box where the two differ. So no module in this folder, and
no format's `untouched` module, may import an adapter.
"""
