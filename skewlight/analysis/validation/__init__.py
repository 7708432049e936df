"""The validation report: one signed document about a model's versions in a period."""
