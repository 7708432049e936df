"""The bundle: a model with its schema, baselines and reference, in one folder under one digest.

This package describes, saves and loads bundles. The package `registration` builds them.
"""
