"""The files of sources that a model has read to their end.

This only spares a run from opening them again. The streams' positions decide what is counted.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among, insert
from skewlight.store.tables import finished_files


def add(transaction: Transaction, signature: str, model_names: Sequence[str]) -> None:
    rows = [{"signature": signature, "model": name} for name in model_names]
    transaction.execute(insert(transaction, finished_files).on_conflict_do_nothing(), rows)


def among_these(
    transaction: Transaction, signatures: Sequence[str], model_names: Sequence[str]
) -> set[str]:
    """The signatures of those files that all of these models have finished."""
    signature = finished_files.c.signature
    query = (
        sa.select(signature)
        .where(among(transaction, signature, signatures), finished_files.c.model.in_(model_names))
        .group_by(signature)
        .having(sa.func.count() == len(model_names))
    )
    return set(transaction.scalars(query)) if signatures else set()
