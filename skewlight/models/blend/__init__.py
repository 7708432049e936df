"""Weighted blends of other models."""
