"""Builds the PromQL expressions that the dashboards' panels show."""

from skewlight.metrics.definitions import StoredGauge

#: Label matchers for what the viewer has chosen in the dashboard's variables.
MODEL_SELECTOR = 'model="$model", version=~"$version"'
FEATURE_SELECTOR = f'{MODEL_SELECTOR}, feature="$feature"'


def stored_gauge(gauge: StoredGauge, selector: str = MODEL_SELECTOR) -> str:
    """Select a stored gauge. Every replica reports the same value, so `max` removes the copies."""
    labels = ", ".join(gauge.value.labels)
    if not labels:
        return f"max({gauge.value.name})"
    return f"max by ({labels}) ({gauge.value.name}{{{selector}}})"


def per_second(counter: str, by: str, selector: str = MODEL_SELECTOR) -> str:
    """Sum a counter's rate over all replicas, for each value of the label `by`."""
    return f"sum by ({by}) (rate({counter}{{{selector}}}[$__rate_interval]))"


def quantile(probability: float, histogram: str, selector: str = MODEL_SELECTOR) -> str:
    """Estimate a quantile of a histogram, over all replicas together."""
    bucket_rates = per_second(f"{histogram}_bucket", "le", selector)
    return f"histogram_quantile({probability}, {bucket_rates})"


def top_features(gauge: StoredGauge, count: int = 8) -> str:
    """Select a gauge for the features that had the highest peaks in the period shown.

    A plain `topk` would choose other features at each point in time, and so break up the lines.
    """
    peaks = f"max_over_time({gauge.value.name}{{{MODEL_SELECTOR}}}[$__range] @ end())"
    return f"{stored_gauge(gauge)} and on (feature) topk({count}, max by (feature) ({peaks}))"
