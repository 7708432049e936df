"""Prints docs/metrics.md."""

from skewlight.metrics.definitions import OF_PROCESS, StoredGauge

_PAGE = """\
<!-- Made by `python -m skewlight.metrics`. -->
# Metrics

Every role serves `/metrics` on `--listen` (127.0.0.1:8642). A run on a file opens no port unless
`--listen` is given. Labels hold names of models and features, never a feature's value or an id.

## Of one process

Add these up over replicas. The usual process metrics come with them.

| Metric | Type | Role | Labels | Meaning |
|---|---|---|---|---|
{own}

## Of the database

The monitor and web roles read these gauges at each scrape, so they are the same on every replica:
take their maximum. The window is the latest 2,000 events, and distances are in standard deviations
of the output. A retired version has no series, but for its pending records while it has any.

| Metric | Labels | Meaning |
|---|---|---|
{stored}"""

own = [
    f"| `{d.name}` | {d.kind} | {d.source} | {', '.join(d.labels)} | {d.text} |" for d in OF_PROCESS
]
stored = [
    f"| `{d.name}` | {', '.join(d.labels)} | {d.text} |" for d in (m.value for m in StoredGauge)
]
print(_PAGE.format(own="\n".join(own), stored="\n".join(stored)))
