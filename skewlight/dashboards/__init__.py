"""Builds the Grafana dashboards and the Prometheus rules, and exports or installs them."""
