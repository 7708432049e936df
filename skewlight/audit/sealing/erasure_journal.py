"""The erasure journal: a copy of every erasure, kept outside the database.

After a backup is restored, `audit.restores` reads the journal and erases the same data again. The
journal is a file of JSON lines in the keys' folder. It holds keyed hashes of ids, and never an id.
It also holds their key, so whoever can read the file can test a guessed id.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from skewlight.audit import entries, notes
from skewlight.schema.errors import SkewlightError
from skewlight.store import tombstones
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entries_by_id
from skewlight.store.suppression import HINTED, ExpiredPeriod, expired_by
from skewlight.store.tombstones import Tombstones
from skewlight.tables.private_files import PRIVATE_FILE_MODE

#: Lines are kept short, so that the last one is always within the file's last `_TAIL_BYTES`.
_ITEMS_PER_LINE = 200
_TAIL_BYTES = 65_536


class JournalLine(msgspec.Struct):
    """An erasure, or one part of a large erasure.

    Entries are identified by their commitments as well as their numbers, because a restored
    database uses the same numbers again.
    """

    entry: int
    commitment: bytes
    #: The key of the hashes, which an old backup may lack.
    tombstone_key: str
    #: The keyed hashes of the ids and events that were erased.
    marks: list[bytes]
    #: The number and the commitment of each entry whose note was erased.
    notes: list[tuple[int, bytes]]
    #: Whether each erased id has a hint among the marks. Earlier releases made no hints.
    hinted: bool = False
    #: The periods of event time that retention removed.
    expired: list[ExpiredPeriod] = []


def append(path: Path, transaction: Transaction, erasures: Iterable[EntryRow]) -> None:
    """Add these erasures to the journal. The caller must hold the sealing lock.

    An `upgrade` entry stands for all the erasures that an earlier release made.
    """
    try:
        with open(path, "a+b", opener=_open_private) as file:
            _seek_to_tail(file, 1)
            if file.read(1) not in (b"", b"\n"):
                # A crash cut the last line short. That erasure was then not sealed either, so the
                # sealer will write it again.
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
    """Split one erasure into as many lines as it needs, and at least one."""
    secret = Tombstones.for_reading(transaction).secret
    noted = entries_by_id(transaction, list(notes.listed_in(erasure)))
    remaining_notes = ((entry.id, entry.commitment) for entry in noted.values())
    remaining_marks = tombstones.made_by(
        transaction, None if erasure.kind == "upgrade" else erasure.id
    )
    facts = entries.facts_of(erasure)
    hinted = bool(facts.get(HINTED)) or facts.get("cause") == "retention"
    while True:
        marks = list(islice(remaining_marks, _ITEMS_PER_LINE))
        erased_notes = list(islice(remaining_notes, _ITEMS_PER_LINE))
        yield JournalLine(
            erasure.id, erasure.commitment, secret, marks, erased_notes, hinted, expired_by(facts)
        )
        if max(len(marks), len(erased_notes)) < _ITEMS_PER_LINE:
            return


def read(path: Path) -> Iterator[JournalLine]:
    """Yield the journal's lines, the oldest first. A missing file has none."""
    if path.exists():
        with path.open("rb") as file:
            yield from _readable_lines(file)


def last_line(path: Path) -> JournalLine | None:
    """Return the newest complete line, without reading the whole file."""
    try:
        with path.open("rb") as file:
            _seek_to_tail(file, _TAIL_BYTES)
            return next(_readable_lines(reversed(file.readlines())), None)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SkewlightError(f"Cannot read {path}: {error.strerror}.") from error


def _seek_to_tail(file: BinaryIO, tail_bytes: int) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - tail_bytes, 0))


def _readable_lines(texts: Iterable[bytes]) -> Iterator[JournalLine]:
    """Decode lines, and skip any that was cut short."""
    for text in texts:
        try:
            line = msgspec.json.decode(text, type=JournalLine)
        except msgspec.DecodeError:
            continue
        yield line
