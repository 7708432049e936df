"""Shortcuts into sealing for commands and pages.

They get an entry signed at once, and tell whether a record is still as it was sealed.
"""

import contextlib
from typing import Any

from skewlight.audit import entries
from skewlight.audit.export import StoredRecord
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.prover import Proof, Prover
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.audit.sealing.sealer import Sealer
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database, Transaction
from skewlight.store.entries import entries_by_id

#: How long to wait for a monitor to seal an entry. It is short, because none may be running.
_SEALER_WAIT_SECONDS = 4
_POLL_SECONDS = 0.1


def seal_state(transaction: Transaction, keys: Keys, stored: StoredRecord) -> dict[str, Any]:
    """Say whether a record, its images, its verdicts and its labels are as they were sealed."""
    return SealCheck(transaction, keys).of_record(stored)


def seal_if_able(database: Database, keys: Keys) -> None:
    """Seal all that is waiting, if this process has the signing key.

    A failure is ignored here, because a running monitor will try again.
    """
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
    """Append an entry, have it sealed, and return its number and its proof.

    This process seals the entry if it has the signing key. Otherwise it waits up to `wait` seconds
    for a running monitor to do so. The proof is None if the entry was not sealed.
    """
    with database.write() as transaction:
        entry_id = entries.append(transaction, kind, actor, facts)
    seal_if_able(database, keys)
    deadline = database.clock.monotonic()
    if not keys.can_sign:
        deadline += wait or _SEALER_WAIT_SECONDS
    while True:
        with database.read() as transaction:
            entry = entries_by_id(transaction, [entry_id])[entry_id]
            proof = Prover().of_entry(transaction, entry)
        if proof or database.clock.monotonic() > deadline:
            return entry_id, proof
        database.clock.sleep(_POLL_SECONDS)
