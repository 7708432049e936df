"""Handing records to reviewers and logging their verdicts.

A reviewer claims a record for a while, so that two reviewers do not judge the same record.
"""

from collections.abc import Sequence
from dataclasses import replace

from skewlight.audit import entries
from skewlight.schema.errors import SkewlightError
from skewlight.store import claims, listings
from skewlight.store.database import Database, Transaction, clock_of, lock
from skewlight.store.listings import DescribedModel, Search, Verdict

#: A record that was handed out and got no verdict returns to the queue after this long.
CLAIM_SECONDS = 900
#: A claim lasts a little beyond the verdict. Another reviewer may be choosing from a list that
#: was read just before the verdict.
_SECONDS_AFTER_VERDICT = 10
#: Extra candidates to read, in case other reviewers claim the first ones meanwhile.
_SPARE_CANDIDATES = 64


class NoSuchRecord(SkewlightError):
    """The record never existed, is not yet explained, or was erased."""


def claim_next(
    database: Database, known: Sequence[DescribedModel], search: Search, reviewer: str
) -> int | None:
    """Claim the first unclaimed record of the search, and return its number.

    Unless the search asks for a verdict, only records without one are considered.
    """
    search = replace(search, verdict=search.verdict or "none")
    after = None
    while True:
        with database.read() as transaction:
            claimed = set(holders(transaction))
            candidates = listings.find(
                transaction, known, search, len(claimed) + _SPARE_CANDIDATES, after
            )
        if not candidates:
            return None
        with database.write() as transaction:
            for candidate in candidates:
                if candidate.record_id not in claimed and _claim(
                    transaction, candidate.record_id, reviewer
                ):
                    return candidate.record_id
        last = candidates[-1]
        after = (last.rare, last.value, last.record_id)


def _claim(transaction: Transaction, record_id: int, reviewer: str) -> bool:
    now = clock_of(transaction).now()
    return claims.try_claim(transaction, record_id, reviewer, now, until=now + CLAIM_SECONDS)


def holders(transaction: Transaction) -> dict[int, str]:
    """Return the reviewer of each claimed record, by the record's number."""
    return claims.holders(transaction, clock_of(transaction).now())


def give_verdict(
    database: Database, record_id: int, verdict: Verdict, reviewer: str, note: str = ""
) -> int:
    """Log a verdict and return its entry's number. The latest verdict counts; earlier ones stay."""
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
