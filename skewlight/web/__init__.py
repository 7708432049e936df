"""The HTTP side: the review pages, the JSON API, intake, health and metrics."""
