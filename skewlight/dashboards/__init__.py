"""Grafana dashboards, Prometheus rules, and putting both in place."""
