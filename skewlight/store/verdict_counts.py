"""How many of a period's records have each verdict."""

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.listings import BY_TIME, PART_BY_REASON, VERDICT_CODES
from skewlight.store.tables import listings


def count_verdicts(
    transaction: Transaction, model_id: int, since: float | None, until: float | None
) -> dict[str, dict[str, int]]:
    """Count the explained records by their reason, and then by their latest verdict or "none"."""
    counts = {}
    for reason, part in PART_BY_REASON.items():
        query = sa.select(listings.c.verdict, sa.func.count()).group_by(listings.c.verdict)
        query = query.filter_by(model_id=model_id, field=BY_TIME, rare=part)
        if since is not None:
            query = query.where(listings.c.value >= since)
        if until is not None:
            query = query.where(listings.c.value < until)
        by_code = dict(transaction.execute(query).all())
        counts[reason] = {name: by_code.get(code, 0) for code, name in enumerate(VERDICT_CODES)}
    return counts
