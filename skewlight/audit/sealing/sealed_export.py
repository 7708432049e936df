"""An export that is itself logged, and whose lines carry their proofs.

Each line's `seal` proves that record. The last one also holds the sealed entry that closed the
export, with the number of lines and a digest of their leaves, so none can be dropped or moved.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.audit import entries, export
from skewlight.audit.database import Database
from skewlight.audit.listings import Selection
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.leaves import ModelFacts
from skewlight.audit.sealing.proofs import Proof, Prover, notarise
from skewlight.audit.tables import unsealed
from skewlight.schema.times import format_time

#: Seconds to wait for the monitor that sealed the export's beginning.
_CLOSING_WAIT = 60


class Seal(msgspec.Struct, omit_defaults=True):
    record: Proof
    entries: list[Proof] = []
    #: On the first line of each model.
    model: ModelFacts | None = None
    closing: Proof | None = None

    def add_to(self, digest: Any) -> None:
        for proof in self.record, *self.entries:
            digest.update(hashlib.sha256(proof.leaf).digest())


class SealedExport:
    def __init__(
        self, database: Database, keys: Keys, selection: Selection, actor: str, proofs: bool = True
    ):
        """Logs the export before anything is read."""
        self._database, self._keys, self._selection, self._actor = database, keys, selection, actor
        asked = {name: value for name, value in asdict(selection).items() if value is not None}
        asked |= {name: format_time(asked[name]) for name in ("since", "until") if name in asked}
        # The log keeps this for good, so it says only that an id was asked for.
        self._asked = {"selection": asked | ({"id": True} if "id" in asked else {})}
        if proofs:
            self._entry, sealed = notarise(database, keys, "export", actor, self._asked)
        else:
            with database.write() as connection:
                self._entry = entries.append(connection, "export", actor, self._asked)
        #: False if they were not asked for, or if nothing is sealing the log.
        self.has_proofs = proofs and sealed is not None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self.has_proofs:
            yield from export.read_records(self._database, self._selection)
            return
        prover, digest, count, last = Prover(), hashlib.sha256(), 0, None
        for line in self._lines(prover):
            if last:
                yield last
            last, count = line, count + 1
            if line["seal"]:
                line["seal"].add_to(digest)
        facts = {"export": self._entry, "lines": count, "digest": digest.hexdigest()}
        facts |= self._asked | {"columns": sorted(last or ())}
        _, closing = notarise(
            self._database, self._keys, "exported", self._actor, facts, _CLOSING_WAIT
        )
        if last:
            if last["seal"]:
                last["seal"].closing = closing
            yield last

    def _lines(self, prover: Prover) -> Iterator[dict[str, Any]]:
        """All that was there at the start is sealed. What waits came later, and is left out."""
        shown, member = set(), unsealed.c.member
        for connection, page in export.pages(self._database, self._selection):
            proofs, lines = prover.of_records(connection, [own.record for own in page]), []
            for stored, proof in zip(page, proofs, strict=True):
                sealed = [entry for entry in stored.entries if entry.batch is not None]
                seal = proof and Seal(prover.shorten(proof))
                if seal:
                    found = (prover.of_entry(connection, entry) for entry in sealed)
                    seal.entries = [prover.shorten(own) for own in found if own]
                    seal.model = None if stored.model.id in shown else stored.model.facts
                    shown.add(stored.model.id)
                elif connection.scalar(sa.select(member).filter_by(member=stored.record.id)):
                    continue
                lines.append((stored._replace(entries=sealed), seal))
            connection.rollback()
            yield from (export.describe(stored) | {"seal": seal} for stored, seal in lines)
