"""Claim pending records, explain them and store the result."""
