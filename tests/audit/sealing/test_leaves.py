"""The bytes that are sealed never change, and they cover every stored column."""

from skewlight.audit.sealing import leaves
from skewlight.store import tables
from skewlight.store.entries import EntryRow
from skewlight.store.explained_records import RecordRow


def test_the_canonical_bytes_are_fixed_and_cover_every_column():
    stored = {*tables.records.c.keys(), *tables.explanations.c.keys()} - {"record_id"}
    assert set(RecordRow._fields) == stored
    assert set(EntryRow._fields) == set(tables.entries.c.keys())
    row = (300, "key", "é", 0.5, "{}", b"\xff", None, b"salt", "note", 0)
    # Written out from the MessagePack specification.
    assert leaves.canonical(5, -300, row, {}) == bytes.fromhex(
        "94 01 05 c0 97 cd012c a36b6579 a2c3a9 cb3fe0000000000000 a27b7d c401ff c0"
    )
