"""The tables of model quality: daily summaries, what they were made with, and label requests."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import sqlalchemy as sa

from skewlight.schema.arrays import Array
from skewlight.store.database import Transaction, clock_of
from skewlight.store.sql import among, upsert
from skewlight.store.tables import (
    alerts,
    assessments,
    label_requests,
    models,
    quality_days,
    quality_versions,
)


class VersionState(NamedTuple):
    #: The packed `quality.yardstick.Yardstick`.
    yardstick: bytes
    #: The values of --label-maturity and --default-label, as the monitor last had them.
    maturity: float
    default_label: str | None
    #: How long the version's labels took, for the other versions of its model.
    delays: bytes | None
    #: What `status` and Prometheus show.
    latest: list[dict[str, Any]] | None


class DayStamp(NamedTuple):
    """What a day's summary was made from. It is out of date if either has changed."""

    settings: str
    revision: str


class StoredDay(NamedTuple):
    stamp: DayStamp
    #: The day's counts, which every question reads; and its whole tally, which is much larger.
    outline: bytes
    tally: bytes


@dataclass(frozen=True)
class LabelRequest:
    """Predictions that were drawn from those of `since` to just before `until`.

    The arrays have shape (predictions,), and are in the order of the queue.
    """

    since: float
    until: float
    serials: Array
    probabilities: Array
    #: Those that had a label already. They are drawn too, so that the sample stands for all rows.
    were_labelled: Array
    id: int = 0
    requested_at: float = 0.0


_ARRAY_TYPES = {"serials": "<i8", "probabilities": "<f8", "were_labelled": "?"}


def read_state(transaction: Transaction, model_id: int) -> VersionState | None:
    query = sa.select(*quality_versions.c[VersionState._fields]).filter_by(model_id=model_id)
    row = transaction.execute(query).first()
    return None if row is None else VersionState(*row)


def read_features(transaction: Transaction, model_id: int) -> dict[str, dict[str, Any]]:
    """A version's features by name, as the catalog describes them."""
    query = sa.select(models.c.description).filter_by(id=model_id)
    return transaction.execute(query).scalar_one()["features"]


def save_state(transaction: Transaction, model_id: int, state: VersionState) -> None:
    upsert(transaction, quality_versions, [{"model_id": model_id, **state._asdict()}])


def read_delays(transaction: Transaction, model_ids: Sequence[int]) -> list[bytes]:
    columns = quality_versions.c
    query = sa.select(columns.delays).where(among(transaction, columns.model_id, model_ids))
    return [delays for delays in transaction.scalars(query) if delays]


def read_latest(transaction: Transaction, model_id: int) -> list[dict[str, Any]] | None:
    return transaction.scalar(sa.select(quality_versions.c.latest).filter_by(model_id=model_id))


def read_stamps(transaction: Transaction, model_id: int) -> dict[int, DayStamp]:
    query = sa.select(*quality_days.c["day", "settings", "revision"]).filter_by(model_id=model_id)
    return {day: DayStamp(*stamp) for day, *stamp in transaction.execute(query)}


def read_days(
    transaction: Transaction, model_id: int, days: Sequence[int], what: Literal["outline", "tally"]
) -> dict[int, tuple[DayStamp, bytes]]:
    """The stamp and one of the summaries, for those of the days that are stored."""
    query = sa.select(*quality_days.c["day", "settings", "revision", what])
    query = query.filter_by(model_id=model_id).where(among(transaction, quality_days.c.day, days))
    rows = transaction.execute(query)
    return {day: (DayStamp(settings, revision), packed) for day, settings, revision, packed in rows}


def save_days(transaction: Transaction, model_id: int, days: dict[int, StoredDay]) -> None:
    rows = [
        {"model_id": model_id, "day": day, "outline": outline, "tally": tally, **stamp._asdict()}
        for day, (stamp, outline, tally) in sorted(days.items())
    ]
    upsert(transaction, quality_days, rows)


def delete_days(transaction: Transaction, model_id: int, days: Collection[int]) -> None:
    is_listed = among(transaction, quality_days.c.day, list(days))
    transaction.execute(quality_days.delete().filter_by(model_id=model_id).where(is_listed))


def add_request(transaction: Transaction, model_id: int, request: LabelRequest) -> int:
    """Store a request, and return its number."""
    row = {"model_id": model_id, "since": request.since, "until": request.until}
    row["requested_at"] = clock_of(transaction).now()
    arrays = {
        name: getattr(request, name).astype(kind).tobytes() for name, kind in _ARRAY_TYPES.items()
    }
    statement = label_requests.insert().returning(label_requests.c.id)
    return transaction.execute(statement, row | arrays).scalar_one()


def read_requests(transaction: Transaction, model_id: int) -> list[LabelRequest]:
    """The oldest first."""
    query = sa.select(label_requests).filter_by(model_id=model_id).order_by("id")
    return [
        LabelRequest(
            since=row.since,
            until=row.until,
            id=row.id,
            requested_at=row.requested_at,
            **{
                name: np.frombuffer(getattr(row, name), kind) for name, kind in _ARRAY_TYPES.items()
            },
        )
        for row in transaction.execute(query)
    ]


def read_alert_times(transaction: Transaction, model_id: int) -> list[dict[str, Any]]:
    """Of each of a version's alerts, the few fields that say what it was about, and when."""
    body = alerts.c.body
    query = sa.select(
        alerts.c.id,
        alerts.c.severity,
        body[("head", "cause")].as_string().label("cause"),
        body[("head", "kind")].as_string().label("kind"),
        body[("head", "since")].as_string().label("since"),
        body["time"].as_float().label("raised"),
        body["resolved_time"].as_float().label("resolved"),
        body["accepted"].as_boolean().label("accepted"),
        assessments.c.body["since"].as_string().label("first_affected"),
        assessments.c.body[("details", "ended")].as_string().label("last_affected"),
    )
    is_assessed = (assessments.c.alert_id == alerts.c.id) & assessments.c.is_final
    query = query.outerjoin_from(alerts, assessments, is_assessed)
    rows = transaction.execute(query.where(alerts.c.model_id == model_id).order_by(alerts.c.id))
    return [dict(row) for row in rows.mappings()]
