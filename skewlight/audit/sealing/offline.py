"""Checking an export or a reconciliation with nothing but the public keys."""

import csv
import hashlib
from pathlib import Path
from typing import Any

import msgspec

from skewlight.audit import entries, export
from skewlight.audit.export_files import FORMATS, Format
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.audit.sealing.prover import Proof
from skewlight.audit.sealing.sealed_export import Seal
from skewlight.audit.sealing.verification import Verification
from skewlight.store.entries import EntryRow
from skewlight.store.explained_records import RecordRow

_MALFORMED = (
    msgspec.MsgspecError,
    csv.Error,
    export.Unreadable,
    ValueError,
    TypeError,
    LookupError,
    RecursionError,
)


class _Unproved(Exception):
    """The rest of a sentence that begins with the line."""


def verify_file(path: Path, trusted: PublicKeys) -> Verification:
    check, number = _FileCheck(trusted), 0
    with path.open("rb") as file:
        start = file.read(64).removeprefix(b"\xef\xbb\xbf").lstrip()
    kind = "parquet" if start.startswith(b"PAR1") else "jsonl" if start[:1] == b"{" else "csv"
    try:
        if b'"reconciliation"' in start:
            check.reconciliation(msgspec.json.decode(path.read_text("utf-8-sig")))
            return check.result
        for number, line in enumerate(FORMATS[kind].read(path), 1):
            check.line(number, line, FORMATS[kind])
        check.end(number)
    except _Unproved as fault:
        check.result.report(f"The file {fault}.")
    except _MALFORMED:
        check.result.report(f"After {number} records the file cannot be read as {kind}.")
    return check.result


class _FileCheck:
    def __init__(self, trusted: PublicKeys):
        self.result, self._trusted, self._digest = Verification(), trusted, hashlib.sha256()
        self._checkpoints: dict[int, Checkpoint] = {}
        self._models: dict[bytes, export.KnownModel] = {}
        self._closing: Proof | None = None
        self._columns: set[tuple[str, ...]] = set()

    def line(self, number: int, line: dict[str, Any], format: Format) -> None:
        given, self._closing = line.get("seal"), None
        if not given and number == 1:
            raise _Unproved("has no proofs: it is not an export, or was made without them")
        try:
            if not given:
                raise _Unproved("has no proof")
            text = given if isinstance(given, str) else msgspec.json.encode(given)
            seal = msgspec.json.decode(text, type=Seal)
            seal.add_to(self._digest)
            self._closing = seal.closing
            expected = format.as_read(export.describe(self._stored(seal))) | {"seal": given}
            if changed := [name for name, value in line.items() if expected.get(name) != value]:
                raise _Unproved(f"was changed in {', '.join(map(repr, changed))}")
            self._columns.add(tuple(sorted(line)))
            self.result.records += 1
        except (_Unproved, *_MALFORMED) as fault:
            cause = fault if isinstance(fault, _Unproved) else "has a proof that cannot be read"
            self.result.report(f"Record {number} of the file (id {line.get('id')!r}) {cause}.")

    def end(self, lines: int) -> None:
        if not self._closing:
            raise _Unproved(
                "is empty" if not lines else "lacks its closing entry: its end is cut off"
            )
        closing = entries.describe(self._entry(self._closing))
        if closing["kind"] != "exported" or lines != closing["lines"]:
            raise _Unproved(f"has {lines:,} records, but {closing.get('lines')} were exported")
        if self._digest.hexdigest() != closing["digest"]:
            raise _Unproved("has other records, or in another order, than were exported")
        if self._columns - {tuple(closing["columns"])}:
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

    def reconciliation(self, document: dict[str, Any]) -> None:
        entry = self._entry(msgspec.convert(document.pop("seal"), Proof))
        if entry.kind != "reconciliation" or msgspec.json.decode(entry.facts) != document:
            raise _Unproved("was changed after it was signed")
        made = entries.describe(entry)
        self._refuse_damaged_log(
            made["reconciliation"].get("log_problems"), "its counts may be wrong"
        )
        self.result.remarks.append(f"{made['actor']} made this reconciliation at {made['time']}.")
        self.result.remarks.append(
            "Its counts of events, repeats, rejects and gaps come from tables that are not sealed."
        )

    def _refuse_damaged_log(self, problem_count: int | None, consequence: str) -> None:
        if problem_count:
            raise _Unproved(
                f"was made from a log that was not intact, so {consequence}. Problems that the log "
                f"had: {problem_count:,}"
            )

    def _stored(self, seal: Seal) -> export.StoredRecord:
        if seal.model:
            self._models[seal.model.hash()] = export.to_known(0, seal.model)
        for proof in seal.record, *seal.entries:
            self._trust(proof.checkpoint)
        model, row = self._open(seal.record)
        if model not in self._models:
            raise _Unproved("names a model that the file does not describe as it was sealed")
        return export.StoredRecord(
            RecordRow(*row), self._models[model], list(map(self._entry, seal.entries))
        )

    def _entry(self, proof: Proof) -> EntryRow:
        self._trust(proof.checkpoint)
        # The closing entry's digest says which notes were already erased at the export.
        salt, note = proof.opening or (None, None)
        entry = EntryRow._make([*self._open(proof)[1], salt, note, proof.batch])
        if proof.opening and not entries.has_its_note(entry):
            raise _Unproved("has a note that was changed")
        self.result.entries += 1
        return entry

    def _trust(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint and self._checkpoints.get(checkpoint.number) != checkpoint:
            if fault := checkpoint.fault(self._trusted):
                raise _Unproved(f"is in batch {checkpoint.number}, which {fault}")
            self._checkpoints[checkpoint.number] = self.result.checkpoint = checkpoint

    def _open(self, proof: Proof) -> tuple[Any, list[Any]]:
        if proof.batch not in self._checkpoints:
            raise _Unproved(f"is in batch {proof.batch}, which has no valid checkpoint in the file")
        if not proof.fits(self._checkpoints[proof.batch]):
            raise _Unproved("is not what was sealed")
        _, _, model, row = msgspec.msgpack.decode(proof.leaf)
        return model, row
