"""The latest assessment of each alert. `alerts/assessment.py` says what one holds."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among, upsert
from skewlight.store.tables import assessments


def read(transaction: Transaction, alert_ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    query = sa.select(assessments.c.alert_id, assessments.c.body)
    query = query.where(among(transaction, assessments.c.alert_id, list(alert_ids)))
    return dict(transaction.execute(query).all())


def save(transaction: Transaction, alert_id: int, body: dict[str, Any], is_final: bool) -> None:
    """`is_final` says that the alert is over, and that nothing could improve the assessment."""
    upsert(transaction, assessments, [{"alert_id": alert_id, "body": body, "is_final": is_final}])
