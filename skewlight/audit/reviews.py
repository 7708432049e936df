"""Handing records to reviewers, and taking their verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from skewlight.audit import entries
from skewlight.schema.base import SkewlightError
from skewlight.store import claims, listings
from skewlight.store.database import Database, Transaction, clock_of, lock
from skewlight.store.listings import DescribedModel, Search, Verdict

#: A record that was handed out and got no verdict returns to the queue after this long.
CLAIM_SECONDS = 900
#: A claim outlasts its verdict, since someone may be choosing from a list read a moment ago.
_SECONDS_AFTER_VERDICT = 10
_SPARE = 64


class NoSuchRecord(SkewlightError):
    """It never was, is not yet explained, or was erased."""


def claim_next(
    database: Database, known: Sequence[DescribedModel], search: Search, reviewer: str
) -> int | None:
    """The first record of the search that nobody holds; by default, that has no verdict."""
    search, after = replace(search, verdict=search.verdict or "none"), None
    while True:
        with database.read() as transaction:
            held = set(holders(transaction))
            found = listings.find(transaction, known, search, len(held) + _SPARE, after)
        if not found:
            return None
        with database.write() as transaction:
            for row in found:
                if row.record_id not in held and _claim(transaction, row.record_id, reviewer):
                    return row.record_id
        after = found[-1].rare, found[-1].value, found[-1].record_id


def _claim(transaction: Transaction, record_id: int, reviewer: str) -> bool:
    now = clock_of(transaction).now()
    return claims.try_claim(transaction, record_id, reviewer, now, until=now + CLAIM_SECONDS)


def holders(transaction: Transaction) -> dict[int, str]:
    return claims.holders(transaction, clock_of(transaction).now())


def give_verdict(
    database: Database, record_id: int, verdict: Verdict, reviewer: str, note: str = ""
) -> int:
    """Append a verdict. The latest one counts, and the earlier ones stay."""
    with database.write() as transaction:
        lock(transaction, "erasure", shared=True)
        if not listings.set_verdict(transaction, record_id, verdict):
            raise NoSuchRecord(f"There is no record {record_id}.")
        now = database.clock.now()
        claims.set_expiry(transaction, record_id, now + _SECONDS_AFTER_VERDICT)
        claims.delete_expired(transaction, now)
        return entries.append(
            transaction, "verdict", reviewer, {"verdict": verdict}, note, record_id
        )
