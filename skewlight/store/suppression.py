"""Telling which arriving rows were erased or have expired, so that a replay does not store them.

Both checks work on whole columns. Hashing each id as a tombstone needs would take a third of
intake's time, so an erasure also buries a *hint*: a SipHash of the id, which pandas computes for a
column at once. Only the ids that match a hint are looked up among the tombstones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from skewlight.schema.arrays import Array
from skewlight.store.database import Transaction
from skewlight.store.sql import upsert
from skewlight.store.tables import entries, expired_periods, tombstones
from skewlight.store.tombstones import Tombstones

#: A hint is stored as a tombstone: this prefix, and then the hash. So it is sealed, verified and
#: restored as any tombstone is.
_HINT_PREFIX = b"id hint "
_IS_HINT = tombstones.c.mark.between(_HINT_PREFIX, _HINT_PREFIX + b"\xff" * 8)
#: An erasure's entry has this fact if each id that it buried has a hint.
HINTED = "hinted"
_HAS_NO_HINTS = ~(
    entries.c.facts.contains(f'"{HINTED}":true') | entries.c.facts.contains('"cause":"retention"')
)


class ExpiredPeriod(NamedTuple):
    """The times of the first and the last prediction that retention has removed of a version."""

    model_id: int
    earliest: float
    latest: float


@dataclass
class _KnownHints:
    """The hints of all erasures up to one entry. Each connection keeps its own copy."""

    entry_id: int = 0
    commitment: bytes | None = None
    hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    #: False if an earlier release erased ids. Every id must then be looked up.
    is_complete: bool = True


def hint_hashes(secret: str, ids: Array) -> Array:
    """Hash an array of strings under the tombstones' key. Stored hints rely on these values.

    >>> hint_hashes("0123456789abcdef", np.array(["a1", "é"], object)).tolist()
    [12873592897848537033, 3371813554159445139]
    """
    key = secret.encode("ascii", "replace").decode()[:16].ljust(16)
    return np.asarray(pd.util.hash_array(ids, hash_key=key, categorize=False))


def hint_of(marks: Tombstones, event_id: str) -> bytes:
    """Return the mark that is buried together with the id's own."""
    hashes = hint_hashes(marks.secret, np.array([event_id], object))
    return _HINT_PREFIX + hashes.astype("<u8").tobytes()


def hashes_in(marks: Sequence[bytes]) -> Array:
    """Return the hashes of those marks that are hints."""
    hints = [mark.removeprefix(_HINT_PREFIX) for mark in marks if mark.startswith(_HINT_PREFIX)]
    return np.frombuffer(b"".join(hint for hint in hints if len(hint) == 8), "<u8")


def erased_rows(transaction: Transaction, ids: pa.Array | pa.ChunkedArray) -> Array:
    """Return for each id whether it was erased. The caller holds the shared erasure lock."""
    known = _known_hints(transaction)
    is_erased = np.zeros(len(ids), bool)
    if known.is_complete and not len(known.hashes):
        return is_erased
    marks = Tombstones.for_reading(transaction)
    texts = ids.to_numpy(zero_copy_only=False)
    if known.is_complete:
        hashes = hint_hashes(marks.secret, texts)
        places = np.searchsorted(known.hashes, hashes).clip(max=len(known.hashes) - 1)
        suspects = np.flatnonzero(known.hashes[places] == hashes)
    else:
        suspects = np.arange(len(texts))
    if buried := marks.buried_ids(set(texts[suspects])):
        is_erased[suspects] = [text in buried for text in texts[suspects]]
    return is_erased


def _known_hints(transaction: Transaction) -> _KnownHints:
    """Bring this connection's hints up to date. Erasures commit in the order of their entries."""
    known: _KnownHints = transaction.info.get("hints", _KnownHints())
    erasures = sa.select(entries.c.id, entries.c.commitment).filter_by(kind="erasure")
    newest = transaction.execute(erasures.order_by(entries.c.id.desc()).limit(1)).first()
    if newest is None:
        return _KnownHints()
    if tuple(newest) == (known.entry_id, known.commitment):
        return known
    last_known = transaction.execute(erasures.filter_by(id=known.entry_id)).first()
    if last_known is None or last_known.commitment != known.commitment:
        # A backup was restored, and its entries' numbers are being used again.
        known = _KnownHints()
    is_new = tombstones.c.entry_id > known.entry_id
    new_hints = transaction.scalars(sa.select(tombstones.c.mark).where(_IS_HINT, is_new)).all()
    unhinted = erasures.where(entries.c.id > known.entry_id, _HAS_NO_HINTS).limit(1)
    known = _KnownHints(
        newest.id,
        newest.commitment,
        np.union1d(known.hashes, hashes_in(new_hints)),
        known.is_complete and transaction.execute(unhinted).first() is None,
    )
    transaction.info["hints"] = known
    return known


def expired_rows(transaction: Transaction, model_id: int, seconds: Array) -> Array:
    """Return for each event time whether retention has already removed that period."""
    period = read_expired(transaction).get(model_id)
    if period is None:
        return np.zeros(len(seconds), bool)
    # The ledger keeps times to the microsecond, so a stored time may be rounded either way.
    return np.asarray((seconds >= period.earliest - 1e-6) & (seconds <= period.latest + 1e-6))


def read_expired(transaction: Transaction) -> dict[int, ExpiredPeriod]:
    """Return the period that retention has removed, by the model version's id."""
    rows = transaction.execute(sa.select(*expired_periods.c[ExpiredPeriod._fields]))
    return {row.model_id: ExpiredPeriod(*row) for row in rows}


def expired_by(facts: dict[str, Any]) -> list[ExpiredPeriod]:
    """Return the periods that an erasure's entry lists. A damaged entry lists none."""
    try:
        return msgspec.convert(facts.get("expired", []), list[ExpiredPeriod])
    except msgspec.ValidationError:
        return []


def widened(
    periods: dict[int, ExpiredPeriod], additions: Sequence[ExpiredPeriod]
) -> dict[int, ExpiredPeriod]:
    """Return the periods, each made just long enough to include its version's additions."""
    periods = dict(periods)
    for addition in additions:
        period = periods.get(addition.model_id, addition)
        periods[addition.model_id] = ExpiredPeriod(
            addition.model_id,
            min(period.earliest, addition.earliest),
            max(period.latest, addition.latest),
        )
    return periods


def add_expired(transaction: Transaction, additions: Sequence[ExpiredPeriod]) -> None:
    """Note that retention has removed these periods. The caller holds the erasure lock."""
    if additions:
        periods = widened(read_expired(transaction), additions)
        upsert(transaction, expired_periods, [period._asdict() for period in periods.values()])
