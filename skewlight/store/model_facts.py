"""What the log seals about each model, exactly as the models table has it."""

import hashlib

import msgspec
import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.tables import models


class ModelFacts(msgspec.Struct, array_like=True, frozen=True):
    name: str
    version: str
    digest: str
    #: JSON, as stored.
    description: str

    def hash(self) -> bytes:
        return hashlib.sha256(msgspec.msgpack.encode(self)).digest()


def model_facts(transaction: Transaction) -> dict[int, ModelFacts]:
    """The facts of every model, by the model's id."""
    description = sa.cast(models.c.description, sa.Text)
    query = sa.select(*models.c["id", "name", "version", "digest"], description)
    return {model_id: ModelFacts(*facts) for model_id, *facts in transaction.execute(query)}
