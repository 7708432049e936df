"""Measures of what a model does over many rows. The model report is built from them."""
