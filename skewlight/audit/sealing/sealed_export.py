"""An export that is recorded in the log, and whose lines carry their own proofs.

Each line has a `seal` that proves its record. The last line also has the sealed entry that closed
the export. The closing entry gives the number of lines and a digest of their leaves, so nobody can
drop or move a line unnoticed. It also says whether the log was damaged at the time. `offline`
verifies such a file.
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
from skewlight.store.listings import Selection, codes
from skewlight.store.model_facts import ModelFacts

#: The wait for the closing entry's seal can be long: the opening seal showed that a sealer runs.
_CLOSING_WAIT_SECONDS = 60


class Seal(msgspec.Struct, omit_defaults=True):
    """The proofs on one line of an export."""

    record: Proof
    entries: list[Proof] = []
    #: Only the first line of each model has the model's facts.
    model: ModelFacts | None = None
    #: Only the last line has the proof of the closing entry.
    closing: Proof | None = None

    def add_to(self, digest: "hashlib._Hash") -> None:
        """Feed this line into the digest of the whole export."""
        for proof in self.record, *self.entries:
            digest.update(hashlib.sha256(proof.leaf).digest())
        for place, proof in enumerate(self.entries):
            if proof.opening is None:
                # Otherwise any note could be taken out of the file and passed off as erased.
                digest.update(f"The note of entry {place} is erased.".encode())


class SealedExport:
    """Iterate over this once to get the lines. Creating it logs the export, before any reading."""

    def __init__(
        self, database: Database, keys: Keys, selection: Selection, actor: str, proofs: bool = True
    ):
        self._database = database
        self._keys = keys
        self._selection = selection
        self._actor = actor
        self._selection_facts = {"selection": _loggable(selection)}
        opening_proof = None
        if proofs:
            self._opening_entry, opening_proof = notarise(
                database, keys, "export", actor, self._selection_facts
            )
        else:
            with database.write() as transaction:
                self._opening_entry = entries.append(
                    transaction, "export", actor, self._selection_facts
                )
            # Sealing also repeats erasures that a restored backup undid, before they are exported.
            seal_if_able(database, keys)
        with database.read() as transaction:
            known_models = export.known_models(transaction).values()
        #: The models whose records may be among the lines.
        self.models = [model for model in known_models if codes(model, selection) is not None]
        #: Whether the log differs from its seals. This is known once all lines have been read.
        self.found_damage = False
        #: False if no proofs were asked for, or if nothing is sealing the log.
        self.has_proofs = opening_proof is not None
        #: The numbers of the lines, counted from 1, that lack a sealed entry or note.
        self._incomplete_lines: list[int] = []
        #: The numbers of the exported records in rising order, at eight bytes each.
        self._record_ids = array("q")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self.has_proofs:
            yield from export.read_records(self._database, self._selection)
            return
        prover = Prover()
        digest = hashlib.sha256()
        # Each line waits for the next one, because the last line must carry the closing entry.
        last_line = None
        for line in self._lines(prover):
            if last_line:
                yield last_line
            last_line = line
            if line["seal"]:
                line["seal"].add_to(digest)
        closing_proof = self._close(digest.hexdigest(), sorted(last_line or ()), prover)
        if last_line:
            if last_line["seal"]:
                last_line["seal"].closing = closing_proof
            yield last_line

    def _close(self, digest: str, columns: list[str], prover: Prover) -> Proof | None:
        """Append the closing entry and return its proof."""
        damage = self._damage_facts()
        self.found_damage = bool(damage) or prover.mismatches > 0
        facts = {
            "export": self._opening_entry,
            "lines": len(self._record_ids),
            "digest": digest,
            **self._selection_facts,
            "columns": columns,
            **damage,
        }
        _, proof = notarise(
            self._database, self._keys, "exported", self._actor, facts, _CLOSING_WAIT_SECONDS
        )
        return proof

    def _damage_facts(self) -> dict[str, Any]:
        """Return what the closing entry must say about damage. It is empty if there is none.

        A record that was deleted, or changed so that it misses the filter, has no line. Only a
        check of the rest of the log can find it. An export of one id skips that check, because it
        must be as quick as a web page.
        """
        damage: dict[str, Any] = {}
        if self._incomplete_lines:
            damage["incomplete_lines"] = self._incomplete_lines[:MOST_PROBLEMS]
        if self._selection.id is None:
            problem_count = count_problems(self._database, skipped=self._was_exported)
            if problem_count:
                damage["log_problems"] = problem_count
        return damage

    def _was_exported(self, member: int) -> bool:
        place = bisect.bisect_left(self._record_ids, member)
        return place < len(self._record_ids) and self._record_ids[place] == member

    def _lines(self, prover: Prover) -> Iterator[dict[str, Any]]:
        """Yield the lines with their seals.

        Everything that existed when the export began is sealed by now. A record or an entry that
        still waits for the sealer came later, and is left out.
        """
        shown_models = set()
        for transaction, page in export.pages(self._database, self._selection):
            check = SealCheck(transaction, self._keys)
            came_later = _came_later(transaction, check, [stored.record.id for stored in page])
            page = [stored for stored in page if stored.record.id not in came_later]
            proofs = prover.of_records(transaction, [stored.record for stored in page])
            lines = []
            for stored, proof in zip(page, proofs, strict=True):
                sealed_entries = [entry for entry in stored.entries if entry.batch is not None]
                seal = None
                if proof:
                    seal = Seal(prover.shorten(proof))
                    for entry in sealed_entries:
                        if entry_proof := prover.of_entry(transaction, entry):
                            seal.entries.append(prover.shorten(entry_proof))
                    if stored.model.id not in shown_models:
                        seal.model = stored.model.facts
                        shown_models.add(stored.model.id)
                self._record_ids.append(stored.record.id)
                has_its_notes = all(
                    entries.has_its_note(entry) or check.note_was_erased(entry)
                    for entry in sealed_entries
                )
                if not (seal and has_its_notes and check.has_all_its_entries(stored)):
                    self._incomplete_lines.append(len(self._record_ids))
                lines.append((stored._replace(entries=sealed_entries), seal))
            # The reader may be slow, so the transaction ends before any line is handed over.
            transaction.rollback()
            yield from (export.describe(stored) | {"seal": seal} for stored, seal in lines)


def _loggable(selection: Selection) -> dict[str, Any]:
    """Return the selection's conditions in the form in which the log keeps them."""
    conditions = {name: value for name, value in asdict(selection).items() if value is not None}
    for name in "since", "until":
        if name in conditions:
            conditions[name] = format_time(conditions[name])
    if "id" in conditions:
        # Facts cannot be erased, so they say only that some id was asked for.
        conditions["id"] = True
    return conditions


def _came_later(transaction: Transaction, check: SealCheck, record_ids: list[int]) -> set[int]:
    """Return those of the records that wait for the sealer and have never been sealed."""
    waiting = unsealed.waiting_among(transaction, record_ids)
    try:
        return {
            record_id
            for record_id in waiting
            if check.index and not check.index.is_sealed(record_id)
        }
    except IndexDamaged:
        return set()
