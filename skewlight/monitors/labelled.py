"""Sampled predictions joined with the labels that came for them, as far as those are mature."""

from dataclasses import dataclass

import msgspec
import numpy as np
import sqlalchemy as sa

from skewlight.bundle.bundle import Bundle
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import ExplainedSample
from skewlight.monitors.window_store import EXPLAINED_COLUMNS, to_explained
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.store.tables import explanations, labels, records

#: Labels are judged on the latest records, up to this many.
MOST_RECORDS = 20_000


@dataclass(frozen=True)
class Labelled:
    """In time order."""

    sample: ExplainedSample
    times: Array
    decisions: Array
    #: Class indexes, or values.
    labels: Array
    #: Labels that are no class of the model, or no number.
    unreadable: int


def read_labelled(
    connection: sa.Connection, model_id: int, bundle: Bundle, policy: Policy, now: float
) -> Labelled:
    """`now` is the stream's own time, so that a replay sees the same cohorts as mature."""
    own = sa.and_(labels.c.event_id == records.c.event_id, labels.c.item == records.c.item)
    own &= labels.c.model.in_(["", bundle.name])
    label = (
        sa.select(labels.c.label)
        .where(own)
        .order_by(labels.c.time.desc())
        .limit(1)
        .scalar_subquery()
    )
    query = sa.select(*EXPLAINED_COLUMNS, records.c.time, label.label("label"))
    query = query.join_from(records, explanations, records.c.id == explanations.c.record_id)
    query = query.where(records.c.model_id == model_id)
    if policy.maturity:
        query = query.where(records.c.time <= now - policy.maturity)
    if policy.default_label is None:
        query = query.where(sa.exists().where(own))
    rows = connection.execute(
        query.order_by(records.c.time.desc(), records.c.id.desc()).limit(MOST_RECORDS)
    ).all()[::-1]
    value_of = {
        text: _value(bundle, text, policy.default_label) for text in {row.label for row in rows}
    }
    values = np.array([value_of[row.label] for row in rows], float)
    readable = ~np.isnan(values)
    rows = [row for row, fine in zip(rows, readable, strict=True) if fine]
    return Labelled(
        to_explained(bundle, rows, [0] * len(rows)),
        np.array([row.time for row in rows]),
        np.array([row.decision for row in rows], int),
        values[readable],
        int((~readable).sum()),
    )


def _value(bundle: Bundle, text: str | None, default: str | None) -> float:
    label = default if text is None else msgspec.json.decode(text)
    try:
        value = bundle.output.class_index(label) if bundle.output.classes else float(label or 0)
    except (SkewlightError, ValueError, OverflowError):
        return np.nan
    return value if abs(value) <= MAX_MAGNITUDE else np.nan


def latest_label(connection: sa.Connection) -> float:
    """When a label last came; 0 if none ever did."""
    newest = (
        sa.select(sa.func.max(labels.c.received_at)).filter_by(matched=flag)
        for flag in (False, True)
    )
    return max(connection.scalar(query) or 0.0 for query in newest)
