"""Small questions about the table of models, which need no bundle to be opened."""

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.tables import models


def count(transaction: Transaction) -> int:
    """Return the number of model versions."""
    return transaction.execute(sa.select(sa.func.count(models.c.id))).scalar_one()


def names_by_id(transaction: Transaction) -> dict[int, str]:
    return dict(transaction.execute(sa.select(models.c.id, models.c.name)).all())


def bundle_digests(transaction: Transaction) -> set[str]:
    return set(transaction.scalars(sa.select(models.c.digest)))


def best_match(transaction: Transaction, name: str | None, version: str | None) -> int | None:
    """Return the id of a model with this name and version. Either may be left open.

    Among several, a live version comes first, then the first name, then the newest version.
    """
    query = sa.select(models.c.id).order_by(models.c.stage != "live", "name", models.c.id.desc())
    if name:
        query = query.filter_by(name=name)
    if version:
        query = query.filter_by(version=version)
    return transaction.scalar(query)
