"""An export that is itself logged, and whose lines carry their proofs.

Each line's `seal` proves that record. The last one also holds the sealed entry that closed the
export, with the number of lines and a digest of their leaves, so none can be dropped or moved.
That entry also says what the export found missing, which no line's own proof could show.
"""

import bisect
import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec

from skewlight.audit import entries, export
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.log_index import IndexDamaged
from skewlight.audit.sealing.proofs import notarise, seal_if_able
from skewlight.audit.sealing.prover import Proof, Prover
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.audit.sealing.verification import MOST_PROBLEMS, count_problems
from skewlight.schema.times import format_time
from skewlight.store import unsealed
from skewlight.store.database import Database, Transaction
from skewlight.store.listings import Selection
from skewlight.store.model_facts import ModelFacts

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
        for place, proof in enumerate(self.entries):
            if proof.opening is None:
                # Otherwise any note could be taken out of the file and passed off as erased.
                digest.update(f"The note of entry {place} is erased.".encode())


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
            with database.write() as transaction:
                self._entry = entries.append(transaction, "export", actor, self._asked)
            # After a restore, this erases again what the export must not bring out.
            seal_if_able(database, keys)
        #: Once all lines are read: whether the log was found not to be as it was sealed.
        self.found_damage = False
        self._incomplete_lines: list[int] = []
        self._record_ids = array("q")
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
        facts |= self._damage()
        self.found_damage |= prover.mismatches > 0
        _, closing = notarise(
            self._database, self._keys, "exported", self._actor, facts, _CLOSING_WAIT
        )
        if last:
            if last["seal"]:
                last["seal"].closing = closing
            yield last

    def _damage(self) -> dict[str, Any]:
        """A record that was removed, or changed to miss the filter, shows only in the whole log.

        An export of one id must be as quick as a page, so it vouches for its own lines alone.
        """
        damage: dict[str, Any] = {}
        if self._incomplete_lines:
            damage["incomplete_lines"] = self._incomplete_lines[:MOST_PROBLEMS]
        if self._selection.id is None and (count := count_problems(self._database, self._has)):
            damage["log_problems"] = count
        self.found_damage = bool(damage)
        return damage

    def _has(self, member: int) -> bool:
        place = bisect.bisect_left(self._record_ids, member)
        return place < len(self._record_ids) and self._record_ids[place] == member

    def _lines(self, prover: Prover) -> Iterator[dict[str, Any]]:
        """All that was there at the start is sealed. What waits came later, and is left out."""
        shown_models = set()
        for transaction, page in export.pages(self._database, self._selection):
            check = SealCheck(transaction, self._keys)
            came_later = _came_later(transaction, check, [stored.record.id for stored in page])
            page = [stored for stored in page if stored.record.id not in came_later]
            proofs = prover.of_records(transaction, [stored.record for stored in page])
            lines = []
            for stored, proof in zip(page, proofs, strict=True):
                sealed = [entry for entry in stored.entries if entry.batch is not None]
                seal = proof and Seal(prover.shorten(proof))
                if seal:
                    entry_proofs = (prover.of_entry(transaction, entry) for entry in sealed)
                    seal.entries = list(map(prover.shorten, filter(None, entry_proofs)))
                    seal.model = None if stored.model.id in shown_models else stored.model.facts
                    shown_models.add(stored.model.id)
                self._record_ids.append(stored.record.id)
                has_its_notes = all(
                    entries.has_its_note(entry) or check.note_was_erased(entry) for entry in sealed
                )
                if not (seal and has_its_notes and check.has_all_its_entries(stored)):
                    self._incomplete_lines.append(len(self._record_ids))
                lines.append((stored._replace(entries=sealed), seal))
            transaction.rollback()
            yield from (export.describe(stored) | {"seal": seal} for stored, seal in lines)


def _came_later(transaction: Transaction, check: SealCheck, record_ids: list[int]) -> set[int]:
    """Records that wait for the sealer, and have never been sealed."""
    waiting = unsealed.waiting_among(transaction, record_ids)
    try:
        return {id for id in waiting if check.index and not check.index.is_sealed(id)}
    except IndexDamaged:
        return set()
