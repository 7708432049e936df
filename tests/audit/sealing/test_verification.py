"""Verification catches and names whatever is changed, removed, reordered, added or forged."""

import msgspec
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables
from tests.audit.damage import remove_record
from tests.support.tampering import tampering


def altered(column, value):
    """Return a slightly different value that the column can hold."""
    if value is None:
        return b"x" if isinstance(column.type, sa.LargeBinary) else 1
    if isinstance(value, bytes):
        return bytes([value[0] ^ 1]) + value[1:] if value else b"x"
    if isinstance(value, dict):
        return value | {"threshold": 0.1}
    if isinstance(value, str):
        return value + " "
    return value + (100 if isinstance(value, int) else 1e-6)


def test_a_change_to_any_stored_column_is_caught_and_named(varied_log):
    number = varied_log.number("a")
    verdict = varied_log.execute(sa.select(tables.entries).filter_by(kind="verdict"))[0]["id"]
    cases = [
        (tables.records, {"id": number}, f"Record {number} "),
        (tables.explanations, {"record_id": number}, f"Record {number} "),
        (tables.listings, {"record_id": number, "field": ""}, f"record {number} "),
        (tables.listings, {"record_id": number, "field": "amount"}, f"record {number} "),
        (tables.entries, {"id": verdict}, f"Entry {verdict} "),
        # A message may say "Batch" or "batch".
        (tables.batches, {"number": 1}, "atch 1 "),
        (tables.batches, {"number": 4}, "atch 4 "),
        (tables.erased, {}, "erased"),
    ]
    column_cases = [(column, key, name) for table, key, name in cases for column in table.c]
    model_columns = tables.models.c["id", "name", "version", "digest", "description"]
    column_cases += [(column, {}, f"Record {number} ") for column in model_columns]
    for column, key, name in column_cases:
        (row,) = varied_log.execute(sa.select(column.table).filter_by(**key))
        change = {column.name: altered(column, row[column.name])}
        with tampering(varied_log):
            varied_log.execute(column.table.update().filter_by(**key).values(change))
            problems = varied_log.problems()
            is_renumbering = column.name == "number" and "renumbered" in problems
            assert name in problems or is_renumbering, column
    assert varied_log.verify().intact


def test_removing_any_row_is_caught(varied_log):
    number = varied_log.number("b")
    batches = tables.batches
    for removal, problem in [
        (tables.records.delete().filter_by(id=number), f"Record {number} was removed"),
        (tables.explanations.delete().filter_by(record_id=number), f"Record {number} was removed"),
        (tables.listings.delete().filter_by(record_id=number), f"listing of record {number} "),
        (tables.entries.delete().filter_by(kind="verdict"), "Entry 2 was removed"),
        (tables.entries.delete().filter_by(kind="label"), "Entry 4 was removed"),
        (tables.entries.update().filter_by(id=2).values(salt=None, note=None), "lost its note"),
        (tables.erased.delete(), "Record 7 was removed"),
        (batches.delete().filter_by(number=0), "Batch 0 was removed"),
        (batches.delete().where(batches.c.number.in_([1, 2])), "Batches 1 to 2 were removed"),
        (batches.delete(), "Batches 0 to 4 were cut off the end"),
    ]:
        with tampering(varied_log):
            varied_log.execute(removal)
            assert problem in varied_log.problems()


def swap(log, column, one, other):
    """Exchange two values of a unique column, by way of an unused value."""
    for old, new in (one, 999), (other, one), (999, other):
        log.execute(column.table.update().where(column == old).values({column: new}))


def test_reordering_is_caught(varied_log):
    with tampering(varied_log):
        swap(varied_log, tables.records.c.id, 2, 3)
        swap(varied_log, tables.explanations.c.record_id, 2, 3)
        assert "Record 2 (id 'c') was changed; it is index 1 " in varied_log.problems()
    with tampering(varied_log):
        swap(varied_log, tables.batches.c.number, 1, 2)
        assert "Batch 2 was reordered: it stands at 1" in varied_log.problems()
    (row,) = varied_log.execute(sa.select(tables.batches).filter_by(number=1))
    # The batch's two members change places, together with their leaves.
    exchanged = {
        "members": row["members"][8:] + row["members"][:8],
        "leaves": row["leaves"][32:] + row["leaves"][:32],
    }
    varied_log.execute(tables.batches.update().filter_by(number=1).values(exchanged))
    assert "Batch 1 (indexes 4 to 5) was changed or reordered" in varied_log.problems()


def test_a_log_that_is_sealed_anew_with_another_key_is_caught(varied_log, tmp_path):
    varied_log.execute(tables.explanations.update().values(output=0))
    varied_log.execute(tables.batches.delete())
    members = [row["id"] for row in varied_log.execute(sa.select(tables.records))]
    members += [-row["id"] for row in varied_log.execute(sa.select(tables.entries))]
    varied_log.execute(tables.unsealed.insert(), [{"member": member} for member in members])
    Sealer(varied_log.database, Keys(varied_log.database, tmp_path / "forged")).catch_up()
    assert "Batch 0 is signed by the key" in varied_log.problems()


def test_added_rows_are_caught(varied_log):
    (row,) = varied_log.execute(sa.select(tables.records).filter_by(id=1))
    with tampering(varied_log):
        varied_log.execute(tables.records.insert(), row | {"id": 50, "event_id": "forged"})
        assert "Record 50 was added" in varied_log.problems()
    with tampering(varied_log):
        (entry,) = varied_log.execute(sa.select(tables.entries).filter_by(kind="label"))
        varied_log.execute(tables.entries.insert(), entry | {"id": 60})
        assert "Entry 60 was added" in varied_log.problems()
    remove_record(varied_log, 3)
    stub = {"record_id": 3, "model_id": 1, "reason": "rare", "time": 0, "sealed": 1}
    for entry_id, problem in (3, "that entry 3 erased was changed"), (2, "has no such erasure"):
        with tampering(varied_log):
            varied_log.execute(tables.erased.insert(), stub | {"entry_id": entry_id})
            assert problem in varied_log.problems()


def test_a_forged_signature_is_caught(varied_log):
    last = varied_log.keys.checkpoint()
    forged = msgspec.structs.replace(last, time="2020").signed(Ed25519PrivateKey.generate())
    varied_log.execute(tables.batches.update().filter_by(number=4).values(checkpoint=forged.text))
    problems = verify(varied_log.database, varied_log.trusted, forged).problems
    assert problems == ["Batch 4 has a signature that does not match."]
