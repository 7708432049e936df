"""A copy of every erasure outside the database, so that a restored backup can be erased again.

It is a file of JSON lines beside the outside checkpoint. It holds keyed hashes, and never an id.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import msgspec

from skewlight.audit import notes
from skewlight.schema.base import SkewlightError
from skewlight.store import tombstones
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entries_by_id
from skewlight.store.tombstones import Tombstones
from skewlight.tables.private_files import PRIVATE_FILE_MODE

#: Lines are kept short, so that the last one is always within the file's last `_TAIL_BYTES`.
_ITEMS_PER_LINE = 200
_TAIL_BYTES = 65_536


class JournalLine(msgspec.Struct):
    """An erasure, or a part of one. Numbers are used again after a restore; commitments are not."""

    entry: int
    commitment: bytes
    tombstone_key: str
    marks: list[bytes]
    #: The number and the commitment of each entry whose note was erased.
    notes: list[tuple[int, bytes]]


def append(path: Path, transaction: Transaction, erasures: Iterable[EntryRow]) -> None:
    """Under the sealing lock. An `upgrade` entry stands for the erasures of an earlier release."""
    try:
        with open(path, "a+b", opener=_open_private) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                # A crash cut the last line short. Its erasure was not sealed, so it comes again.
                file.write(b"\n")
            for erasure in erasures:
                file.writelines(
                    msgspec.json.encode(line) + b"\n" for line in _lines(transaction, erasure)
                )
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise SkewlightError(f"Cannot write {path}: {error.strerror}.") from error


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE_FILE_MODE)


def _lines(transaction: Transaction, erasure: EntryRow) -> Iterator[JournalLine]:
    secret = Tombstones.for_reading(transaction).secret
    noted = entries_by_id(transaction, list(notes.listed_in(erasure)))
    remaining_notes = ((entry.id, entry.commitment) for entry in noted.values())
    remaining_marks = tombstones.made_by(
        transaction, None if erasure.kind == "upgrade" else erasure.id
    )
    while True:
        marks = list(islice(remaining_marks, _ITEMS_PER_LINE))
        erased_notes = list(islice(remaining_notes, _ITEMS_PER_LINE))
        yield JournalLine(erasure.id, erasure.commitment, secret, marks, erased_notes)
        if max(len(marks), len(erased_notes)) < _ITEMS_PER_LINE:
            return


def read(path: Path) -> Iterator[JournalLine]:
    if path.exists():
        with path.open("rb") as file:
            yield from filter(None, map(_parse, file))


def last_line(path: Path) -> JournalLine | None:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return next(filter(None, map(_parse, reversed(file.readlines()))), None)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SkewlightError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(text: bytes) -> JournalLine | None:
    try:
        return msgspec.json.decode(text, type=JournalLine)
    except msgspec.DecodeError:
        return None
