"""Having an entry signed at once, and asking whether a record is as it was sealed."""

import contextlib
import time
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.audit.export import StoredRecord
from skewlight.audit.sealing import leaves
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.prover import Proof, Prover
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.audit.sealing.sealer import Sealer
from skewlight.schema.base import SkewlightError
from skewlight.store.database import Database

#: Seconds to wait for a monitor that may not be there.
_SEALER_WAIT = 4


def seal_state(connection: sa.Connection, keys: Keys, stored: StoredRecord) -> dict[str, Any]:
    """Whether a record, its images, and all its verdicts and labels are as they were sealed."""
    return SealCheck(connection, keys).of_record(stored)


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
    with database.write() as connection:
        id = entries.append(connection, kind, actor, facts)
    seal_if_able(database, keys)
    deadline = time.monotonic() + (0 if keys.can_sign else wait or _SEALER_WAIT)
    while True:
        with database.read() as connection:
            entry = connection.execute(leaves.ENTRIES.filter_by(id=id)).one()
            proof = Prover().of_entry(connection, entry)
        if proof or time.monotonic() > deadline:
            return id, proof
        time.sleep(0.1)
