"""Verifying an export, a reconciliation or a validation report with only the public keys.

Each line of an export carries the sealed leaves of its record and entries. The check proves those
leaves, describes the record again from them, and compares the result with the line. See
`sealed_export` for how the file is made.
"""

import codecs
import csv
import hashlib
from pathlib import Path
from typing import Any

import msgspec

from skewlight.audit import entries, export
from skewlight.audit.export_files import FORMATS, AsRead
from skewlight.audit.sealing import signed_document
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.audit.sealing.prover import Proof
from skewlight.audit.sealing.sealed_export import Seal
from skewlight.audit.sealing.verification import Verification
from skewlight.store.entries import EntryRow
from skewlight.store.explained_records import RecordRow

#: Enough of a file's beginning to tell its format.
_SNIFFED_BYTES = 64
#: What reading a file that was edited or damaged may raise.
_MALFORMED = (
    msgspec.MsgspecError,
    csv.Error,
    export.UnreadableRecord,
    ValueError,
    TypeError,
    LookupError,
    RecursionError,
)


class _Unproved(Exception):
    """A fault. Its message continues a sentence whose subject is the file or one of its lines."""


def verify_file(path: Path, trusted: PublicKeys) -> Verification:
    """Verify one of those files. The content decides the format, not the file's name."""
    with path.open("rb") as file:
        beginning = file.read(_SNIFFED_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    kind = _format_of(beginning)
    check = _FileCheck(trusted)
    line_count = 0
    try:
        if beginning.startswith(signed_document.DOCTYPE):
            check.check_validation_report(path.read_bytes())
            return check.result
        if b'"reconciliation"' in beginning:
            check.check_reconciliation(msgspec.json.decode(path.read_text("utf-8-sig")))
            return check.result
        as_read = FORMATS[kind].as_read(path)
        for line in FORMATS[kind].read(path):
            line_count += 1
            check.check_line(line_count, line, as_read)
        check.check_end(line_count)
    except _Unproved as fault:
        check.result.report(f"The file {fault}.")
    except _MALFORMED:
        check.result.report(f"After {line_count} records the file cannot be read as {kind}.")
    return check.result


def _format_of(beginning: bytes) -> str:
    if beginning.startswith(b"PAR1"):
        return "parquet"
    return "jsonl" if beginning.startswith(b"{") else "csv"


class _FileCheck:
    """Checks a file line by line, and gathers the problems in `result`."""

    def __init__(self, trusted: PublicKeys):
        self.result = Verification()
        self._trusted = trusted
        #: The digest of all lines so far, which the closing entry must confirm.
        self._digest = hashlib.sha256()
        #: The checkpoints with valid signatures, by batch. A file shows each of them only once.
        self._checkpoints: dict[int, Checkpoint] = {}
        #: The models that the file has described, by the hashes of their facts.
        self._models: dict[bytes, export.KnownModel] = {}
        #: The proof of the closing entry, if the latest line had one.
        self._closing: Proof | None = None
        self._column_sets: set[tuple[str, ...]] = set()

    def check_line(self, number: int, line: dict[str, Any], as_read: AsRead) -> None:
        self._closing = None
        seal_cell = line.get("seal")
        if not seal_cell and number == 1:
            raise _Unproved("has no proofs: it is not an export, or was made without them")
        try:
            if not seal_cell:
                raise _Unproved("has no proof")
            text = seal_cell if isinstance(seal_cell, str) else msgspec.json.encode(seal_cell)
            seal = msgspec.json.decode(text, type=Seal)
            seal.add_to(self._digest)
            self._closing = seal.closing
            stored = self._proved_record(seal)
            expected = as_read(export.describe(stored), stored.model) | {"seal": seal_cell}
            changed = [name for name, value in line.items() if expected.get(name) != value]
            if changed:
                raise _Unproved(f"was changed in {', '.join(map(repr, changed))}")
            self._column_sets.add(tuple(sorted(line)))
            self.result.records += 1
        except (_Unproved, *_MALFORMED) as fault:
            cause = fault if isinstance(fault, _Unproved) else "has a proof that cannot be read"
            self.result.report(f"Record {number} of the file (id {line.get('id')!r}) {cause}.")

    def check_end(self, line_count: int) -> None:
        """Compare the file as a whole with the sealed entry that closed the export."""
        if not line_count:
            raise _Unproved("is empty")
        if not self._closing:
            raise _Unproved("lacks its closing entry: its end is cut off")
        closing = entries.describe(self._proved_entry(self._closing))
        if closing["kind"] != "exported" or line_count != closing["lines"]:
            raise _Unproved(f"has {line_count:,} records, but {closing.get('lines')} were exported")
        if self._digest.hexdigest() != closing["digest"]:
            raise _Unproved("has other records, or in another order, than were exported")
        if self._column_sets - {tuple(closing["columns"])}:
            raise _Unproved("has other columns than were exported")
        for number in closing.get("incomplete_lines", ()):
            self.result.report(
                f"Record {number} of the file did not have the verdicts, labels or notes that were "
                "sealed for it when it was exported."
            )
        self._refuse_damaged_log(closing.get("log_problems"), "records may be missing from it")
        selection = msgspec.json.encode(closing["selection"]).decode()
        self.result.remarks.append(
            f"{closing['actor']} exported it at {closing['time']}, with the filter {selection}."
        )
        if "id" in closing["selection"]:
            self.result.remarks.append(
                "An export of one id does not prove that the id had no other records."
            )

    def check_reconciliation(self, document: dict[str, Any]) -> None:
        entry = self._proved_entry(msgspec.convert(document.pop("seal"), Proof))
        if entry.kind != "reconciliation" or msgspec.json.decode(entry.facts) != document:
            raise _Unproved("was changed after it was signed")
        described = entries.describe(entry)
        self._refuse_damaged_log(
            described["reconciliation"].get("log_problems"), "its counts may be wrong"
        )
        self.result.remarks.append(
            f"{described['actor']} made this reconciliation at {described['time']}."
        )
        self.result.remarks.append(
            "Its counts of events, repeats, rejects and gaps come from tables that are not sealed."
        )

    def check_validation_report(self, document: bytes) -> None:
        try:
            body, proof = signed_document.split(document)
            entry = entries.describe(self._proved_entry(proof))
        except _MALFORMED:
            raise _Unproved("has no signature that can be read") from None
        digest = signed_document.digest_of(body)
        is_signed = entry["kind"] == "validation" and entry["digest"] == digest
        block = signed_document.signature_block(proof, entry["entry"], digest)
        if not (is_signed and document == body + block):
            raise _Unproved("was changed after it was signed")
        self._refuse_damaged_log(entry["log_problems"], "its figures may be wrong")
        self.result.remarks.append(
            f"{entry['actor']} made this validation report on {entry['model']} at {entry['time']}."
        )

    def _refuse_damaged_log(self, problem_count: int | None, consequence: str) -> None:
        if problem_count:
            raise _Unproved(
                f"was made from a log that was not intact, so {consequence}. Problems that the log "
                f"had: {problem_count:,}"
            )

    def _proved_record(self, seal: Seal) -> export.StoredRecord:
        """Rebuild a record and its entries from the leaves in a line's seal."""
        if seal.model:
            self._models[seal.model.hash()] = export.to_known_model(0, seal.model)
        for proof in seal.record, *seal.entries:
            self._accept_checkpoint(proof.checkpoint)
        model_hash, row = self._proved_leaf(seal.record)
        if model_hash not in self._models:
            raise _Unproved("names a model that the file does not describe as it was sealed")
        return export.StoredRecord(
            RecordRow(*row), self._models[model_hash], list(map(self._proved_entry, seal.entries))
        )

    def _proved_entry(self, proof: Proof) -> EntryRow:
        self._accept_checkpoint(proof.checkpoint)
        # A missing note is accepted here. The closing entry's digest shows whether the note was
        # really erased before the export.
        salt, note = proof.opening or (None, None)
        _, sealed_columns = self._proved_leaf(proof)
        entry = EntryRow._make([*sealed_columns, salt, note, proof.batch])
        if proof.opening and not entries.has_its_note(entry):
            raise _Unproved("has a note that was changed")
        self.result.entries += 1
        return entry

    def _accept_checkpoint(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint and self._checkpoints.get(checkpoint.number) != checkpoint:
            if fault := checkpoint.fault(self._trusted):
                raise _Unproved(f"is in batch {checkpoint.number}, which {fault}")
            self._checkpoints[checkpoint.number] = checkpoint
            self.result.checkpoint = checkpoint

    def _proved_leaf(self, proof: Proof) -> tuple[Any, list[Any]]:
        """Check an inclusion proof, and return the model's hash and the row from its leaf."""
        if proof.batch not in self._checkpoints:
            raise _Unproved(f"is in batch {proof.batch}, which has no valid checkpoint in the file")
        if not proof.fits(self._checkpoints[proof.batch]):
            raise _Unproved("is not what was sealed")
        _, _, model_hash, row = msgspec.msgpack.decode(proof.leaf)
        return model_hash, row
