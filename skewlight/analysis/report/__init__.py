"""The model report: reading its rows, explaining them, and showing the results as HTML."""
