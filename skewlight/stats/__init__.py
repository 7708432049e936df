"""Bins, weighted distances and tolerances: pure numpy and scipy."""
