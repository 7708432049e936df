"""The `skewlight audit` commands."""
