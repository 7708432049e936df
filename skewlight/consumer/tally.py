"""The counters that one transaction changes, gathered so that their rows are locked last."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import sqlalchemy as sa

from skewlight.schema.base import Array
from skewlight.store import deferred, queue
from skewlight.store.rejects import store_within_bounds
from skewlight.store.tombstones import Tombstones

#: By model, changes under a counter's name, "reason:" and a reason, or an hour and a name.
Tally = defaultdict[int | None, Counter[Any]]


def tally_hours(changes: Counter[Any], **times: Array) -> None:
    for name, own in times.items():
        hours, counts = np.unique(own // queue.HOUR, return_counts=True)
        changes.update({(int(h), name): int(n) for h, n in zip(hours, counts, strict=True)})


def store_rejects(connection: sa.Connection, rejects: list[dict[str, Any]], tally: Tally) -> None:
    if rejects:
        buried = Tombstones.guarding(connection).buried_messages([r["payload"] for r in rejects])
        kept = [row for row, gone in zip(rejects, buried, strict=True) if not gone]
        store_within_bounds(connection, kept)
    for row in rejects:
        tally[row["model_id"]]["rejected"] += 1


def store_deferred(connection: sa.Connection, rows: list[dict[str, Any]], tally: Tally) -> None:
    for row in deferred.defer(connection, rows) if rows else ():
        tally[row["model_id"]]["deferred"] += 1


def store_tally(connection: sa.Connection, tally: Tally) -> None:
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
