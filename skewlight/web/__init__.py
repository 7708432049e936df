"""Everything that is served over HTTP: review pages, JSON API, intake, health checks, metrics.

`app.py` puts the parts together, and is the place to start reading.
"""
