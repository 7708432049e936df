"""The JSON API. The pages call these same functions."""
