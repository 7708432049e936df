"""The counters that one transaction changes, gathered so that their rows are locked last."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from skewlight.metrics import definitions as metrics
from skewlight.schema.base import Array
from skewlight.store import deferred, queue
from skewlight.store.catalog import Deployed
from skewlight.store.database import Transaction
from skewlight.store.deferred import DeferredEvent
from skewlight.store.rejects import Reject, store_within_bounds
from skewlight.store.tombstones import Tombstones

#: By model, changes under a counter's name, "reason:" and a reason, or an hour and a name.
Tally = defaultdict[int | None, Counter[Any]]


def tally_hours(changes: Counter[Any], **times: Array) -> None:
    for name, own in times.items():
        hours, counts = np.unique(own // queue.HOUR, return_counts=True)
        changes.update({(int(h), name): int(n) for h, n in zip(hours, counts, strict=True)})


def store_rejects(connection: Transaction, rejects: list[Reject], tally: Tally) -> None:
    if rejects:
        buried = Tombstones.guarding(connection).buried_messages([r.payload for r in rejects])
        kept = [row for row, gone in zip(rejects, buried, strict=True) if not gone]
        store_within_bounds(connection, kept)
    for row in rejects:
        tally[row.model_id]["rejected"] += 1


def store_deferred(connection: Transaction, rows: list[DeferredEvent], tally: Tally) -> None:
    for row in deferred.defer(connection, rows) if rows else ():
        tally[row.model_id]["deferred"] += 1


def tally_withdrawn(model_ids: Iterable[int | None], tally: Tally) -> None:
    """Count rejects that were removed again, given the model of each."""
    for model_id in model_ids:
        tally[model_id]["withdrawn"] += 1


def store_tally(connection: Transaction, tally: Tally) -> None:
    for model_id in sorted(key for key in tally if key is not None):
        names = "events", "sampled", "rejected", "deferred"
        changes = {name: tally[model_id][name] for name in names}
        changes["rejected"] -= tally[model_id]["withdrawn"]
        queue.count(connection, model_id, **changes)
        by_hour: dict[int, dict[str, int]] = defaultdict(dict)
        for key, change in tally[model_id].items():
            if isinstance(key, tuple):
                by_hour[key[0]][key[1]] = change
        queue.count_hours(connection, model_id, by_hour)
    if None in tally:
        queue.count_unclaimed(connection, tally[None]["rejected"] - tally[None]["withdrawn"])


def report_tally(tally: Tally, deployed: Iterable[Deployed]) -> None:
    """Tell Prometheus, once the transaction is committed."""
    labels_by_id = {model.id: (model.name, model.version) for model in deployed}
    for model_id, changes in tally.items():
        labels = labels_by_id.get(model_id or -1, ("", ""))
        metrics.REJECTED.labels(*labels).inc(changes["rejected"])
        if model_id is not None:
            metrics.EVENTS.labels(*labels).inc(changes["events"])
            for reason in ("rare", "sampled"):
                metrics.SAMPLED.labels(*labels, reason).inc(changes[f"reason:{reason}"])
