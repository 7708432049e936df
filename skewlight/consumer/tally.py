"""Collects a transaction's changes to the models' counters, and stores them at its end.

All consumers update the same counter rows. Updating them last keeps those rows locked only briefly.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from skewlight.metrics import definitions as metrics
from skewlight.schema.arrays import Array
from skewlight.store import deferred, queue
from skewlight.store.catalog import Deployed
from skewlight.store.database import Transaction
from skewlight.store.deferred import DeferredEvent
from skewlight.store.rejects import Reject, store_within_bounds
from skewlight.store.tombstones import Tombstones

#: The changes by model id, or under None for messages of no known model. A change has one of
#: three kinds of key: a counter's name, "reason:" and a sampling reason, or (hour, counter's name).
Tally = defaultdict[int | None, Counter[Any]]


def tally_hours(changes: Counter[Any], **times_by_counter: Array) -> None:
    """Add events to the hourly counters. Each keyword names a counter and gives event times."""
    for name, times in times_by_counter.items():
        if not len(times):
            continue
        hours, counts = np.unique(times // queue.HOUR, return_counts=True)
        for hour, count in zip(hours, counts, strict=True):
            changes[int(hour), name] += int(count)


def store_rejects(connection: Transaction, rejects: list[Reject], tally: Tally) -> None:
    """Count every reject, and store those that do not belong to an erased event."""
    if rejects:
        erased_flags = Tombstones.guarding(connection).buried_messages(
            [reject.payload for reject in rejects]
        )
        kept = [row for row, is_erased in zip(rejects, erased_flags, strict=True) if not is_erased]
        store_within_bounds(connection, kept)
    for row in rejects:
        tally[row.model_id]["rejected"] += 1


def store_deferred(connection: Transaction, events: list[DeferredEvent], tally: Tally) -> None:
    """Store events that must wait for their model, and count those that were stored."""
    if events:
        for event in deferred.defer(connection, events):
            tally[event.model_id]["deferred"] += 1


def tally_withdrawn(model_ids: Iterable[int | None], tally: Tally) -> None:
    """Count rejects that were removed again, given the model of each."""
    for model_id in model_ids:
        tally[model_id]["withdrawn"] += 1


def store_tally(connection: Transaction, tally: Tally) -> None:
    """Update the counters. Models go in order of id, so that two consumers cannot deadlock."""
    for model_id in sorted(key for key in tally if key is not None):
        names = "events", "sampled", "rejected", "deferred", "repeated", "suppressed"
        changes = {name: tally[model_id][name] for name in names}
        changes["rejected"] -= tally[model_id]["withdrawn"]
        # Even with no change, this takes the lock that `count_hours` needs.
        changes = {name: change for name, change in changes.items() if change or name == "events"}
        queue.count(connection, model_id, **changes)
        by_hour: dict[int, dict[str, int]] = defaultdict(dict)
        for key, change in tally[model_id].items():
            if isinstance(key, tuple):
                hour, name = key
                by_hour[hour][name] = change
        queue.count_hours(connection, model_id, by_hour)
    if None in tally:
        queue.count_unclaimed(connection, tally[None]["rejected"] - tally[None]["withdrawn"])


def report_tally(tally: Tally, deployed: Iterable[Deployed]) -> None:
    """Update the Prometheus metrics. Call this after the transaction has been committed."""
    labels_by_id = {model.id: (model.name, model.version) for model in deployed}
    for model_id, changes in tally.items():
        labels = labels_by_id.get(model_id or -1, ("", ""))
        metrics.REJECTED.labels(*labels).inc(changes["rejected"])
        if model_id is not None:
            metrics.EVENTS.labels(*labels).inc(changes["events"])
            metrics.REPEATED.labels(*labels).inc(changes["repeated"])
            for reason in ("rare", "sampled"):
                metrics.SAMPLED.labels(*labels, reason).inc(changes[f"reason:{reason}"])
