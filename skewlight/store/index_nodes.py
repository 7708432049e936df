"""The stored form of the log's index: the nodes of a hash tree, and its signed head."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, save_setting, setting
from skewlight.store.sql import upsert
from skewlight.store.tables import log_index

_HEAD_SETTING = "log index head"


class IndexNode(NamedTuple):
    level: int
    position: int
    content: bytes


def read_content(transaction: Transaction, level: int, position: int) -> bytes | None:
    query = sa.select(log_index.c.content).filter_by(level=level, position=position)
    return transaction.scalar(query)


def save(transaction: Transaction, nodes: Sequence[IndexNode]) -> None:
    upsert(transaction, log_index, [node._asdict() for node in nodes])


def delete_all(transaction: Transaction) -> None:
    transaction.execute(log_index.delete())


def read_head(transaction: Transaction) -> str | None:
    return setting(transaction, _HEAD_SETTING)


def save_head(transaction: Transaction, head: str) -> None:
    save_setting(transaction, _HEAD_SETTING, head)
