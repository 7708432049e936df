"""Having an entry signed at once, and asking whether a record is as it was sealed."""

import contextlib
from typing import Any

from skewlight.audit import entries
from skewlight.audit.export import StoredRecord
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.prover import Proof, Prover
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.audit.sealing.sealer import Sealer
from skewlight.schema.base import SkewlightError
from skewlight.store.database import Database, Transaction
from skewlight.store.entries import entries_by_id

#: Seconds to wait for a monitor that may not be there.
_SEALER_WAIT = 4


def seal_state(transaction: Transaction, keys: Keys, stored: StoredRecord) -> dict[str, Any]:
    """Whether a record, its images, and all its verdicts and labels are as they were sealed."""
    return SealCheck(transaction, keys).of_record(stored)


def seal_if_able(database: Database, keys: Keys) -> None:
    """Where the key is at hand there is no need to wait for a monitor. One will, if this fails."""
    if keys.can_sign:
        with contextlib.suppress(SkewlightError):
            Sealer(database, keys).catch_up()


def notarise(
    database: Database,
    keys: Keys,
    kind: entries.Kind,
    actor: str,
    facts: dict[str, Any],
    wait: float | None = None,
) -> tuple[int, Proof | None]:
    """Append an entry and have it signed, here or by a running monitor. None if neither does."""
    with database.write() as transaction:
        id = entries.append(transaction, kind, actor, facts)
    seal_if_able(database, keys)
    deadline = database.clock.monotonic() + (0 if keys.can_sign else wait or _SEALER_WAIT)
    while True:
        with database.read() as transaction:
            entry = entries_by_id(transaction, [id])[id]
            proof = Prover().of_entry(transaction, entry)
        if proof or database.clock.monotonic() > deadline:
            return id, proof
        database.clock.sleep(0.1)
