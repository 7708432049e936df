"""Prints the manual's page of metrics: `python -m skewlight.metrics > docs/metrics.md`."""

from skewlight.metrics.definitions import PROCESS_METRICS, StoredGauge

_PAGE = """\
<!-- Made by `python -m skewlight.metrics`. -->
# Metrics

Point Prometheus at `/metrics` of each Skewlight process. Every role serves that path on its
`--listen` address (by default 127.0.0.1:8642). A run on a file opens a port only if you give
`--listen`.

Labels hold the names of models and features. They never hold a feature's value or an id.

## Of one process

Each process reports only its own work, so add these metrics up over replicas. Each process also
reports the standard `process_*` metrics.

| Metric | Type | Role | Labels | Meaning |
|---|---|---|---|---|
{process_rows}

## Of the database

The monitor and web roles read these gauges from the database at each scrape. Every replica reports
the same values, so take the maximum over replicas.

The window is the latest 2,000 events. Distances are in standard deviations of the model's output.
A retired version has no series, except while some of its records still wait for an explanation.

| Metric | Labels | Meaning |
|---|---|---|
{stored_rows}"""


def _table_row(name: str, *cells: str) -> str:
    return f"| `{name}` | {' | '.join(cells)} |"


def main() -> None:
    process_rows = [
        _table_row(metric.name, metric.kind, metric.roles, ", ".join(metric.labels), metric.help)
        for metric in PROCESS_METRICS
    ]
    gauges = [member.value for member in StoredGauge]
    stored_rows = [_table_row(gauge.name, ", ".join(gauge.labels), gauge.help) for gauge in gauges]
    print(_PAGE.format(process_rows="\n".join(process_rows), stored_rows="\n".join(stored_rows)))


if __name__ == "__main__":
    main()
