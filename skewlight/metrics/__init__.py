"""Every Prometheus metric, defined once."""
