import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from harness.running import event
from skewlight import SkewlightError
from skewlight.audit import entries, erasure, reviews
from skewlight.audit.sealing import checkpoints, leaves, merkle, sealer
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables, unsealed
from skewlight.store.entries import EntryRow
from skewlight.store.explained_records import RecordRow
from tests.support.logs import Log
from tests.support.tampering import tampering


def tree_hash(contents):
    """The recursive definition of RFC 9162."""
    if len(contents) == 1:
        return hashlib.sha256(b"\0" + contents[0]).digest()
    half = 1 << (len(contents) - 1).bit_length() - 1
    return hashlib.sha256(b"\1" + tree_hash(contents[:half]) + tree_hash(contents[half:])).digest()


@given(st.integers(1, 70), st.data())
def test_trees_and_paths_follow_the_standard(size, data):
    contents, place = [bytes([n]) for n in range(size)], data.draw(st.integers(0, size - 1))
    tree = merkle.levels(hashes := list(map(merkle.leaf_hash, contents)))
    path, root = merkle.path(tree, place), tree_hash(contents)
    assert merkle.root(hashes) == root == merkle.root_from(hashes[place], place, size, path)
    assert merkle.root_from(hashes[place], place + 1, size, path) != root
    assert merkle.root_from(hashes[place], place, size, [*path, root]) is None


def test_the_canonical_bytes_are_fixed_and_cover_every_column():
    stored = {*tables.records.c.keys(), *tables.explanations.c.keys()} - {"record_id"}
    assert set(RecordRow._fields) == stored
    assert set(EntryRow._fields) == set(tables.entries.c.keys())
    row = (300, "key", "é", 0.5, "{}", b"\xff", None, b"salt", "note", 0)
    # Written out from the MessagePack specification.
    assert leaves.canonical(5, -300, row, {}) == bytes.fromhex(
        "94 01 05 c0 97 cd012c a36b6579 a2c3a9 cb3fe0000000000000 a27b7d c401ff c0"
    )


@pytest.fixture
def full(log):
    """Five batches, with a verdict, a label, a context and an erasure."""
    log.add(event("a", context={"amount": 12}), "b", "c").add("d", "e").add("f", "gone")
    reviews.give_verdict(log.database, log.number("a"), "correct", "reviewer", "Checked.")
    erasure.erase(log.database, "gone", "admin")
    log.add(b'{"id": "b", "label": 1}').add("g")
    result = log.verify()
    assert (result.problems, result.records, result.entries, result.erased) == ([], 7, 4, 1)
    return log


def altered(column, value):
    if value is None:
        return b"x" if isinstance(column.type, sa.LargeBinary) else 1
    if isinstance(value, bytes):
        return bytes([value[0] ^ 1]) + value[1:] if value else b"x"
    if isinstance(value, dict):
        return value | {"threshold": 0.1}
    return value + (" " if isinstance(value, str) else 100 if isinstance(value, int) else 1e-6)


def test_a_change_to_any_stored_column_is_caught_and_named(full):
    number = full.number("a")
    verdict = full.execute(sa.select(tables.entries).filter_by(kind="verdict"))[0]["id"]
    cases = [
        (tables.records, {"id": number}, f"Record {number} "),
        (tables.explanations, {"record_id": number}, f"Record {number} "),
        (tables.listings, {"record_id": number, "field": ""}, f"record {number} "),
        (tables.listings, {"record_id": number, "field": "amount"}, f"record {number} "),
        (tables.entries, {"id": verdict}, f"Entry {verdict} "),
        (tables.batches, {"number": 1}, "atch 1 "),
        (tables.batches, {"number": 4}, "atch 4 "),
        (tables.erased, {}, "erased"),
    ]
    checked = [(column, *case[1:]) for case in cases for column in case[0].c]
    about_model = tables.models.c["id", "name", "version", "digest", "description"]
    for column, key, name in checked + [(own, {}, f"Record {number} ") for own in about_model]:
        (row,) = full.execute(sa.select(column.table).filter_by(**key))
        change = {column.name: altered(column, row[column.name])}
        with tampering(full):
            full.execute(column.table.update().filter_by(**key).values(change))
            problems = full.problems()
            assert name in problems or (column.name == "number" and "renumbered" in problems), (
                column
            )
    assert full.verify().intact


def test_removing_any_row_is_caught(full):
    number, batches = full.number("b"), tables.batches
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
        with tampering(full):
            full.execute(removal)
            assert problem in full.problems()


def swap(log, column, one, other):
    for old, new in (one, 999), (other, one), (999, other):
        log.execute(column.table.update().where(column == old).values({column: new}))


def test_reordering_is_caught(full):
    with tampering(full):
        swap(full, tables.records.c.id, 2, 3)
        swap(full, tables.explanations.c.record_id, 2, 3)
        assert "Record 2 (id 'c') was changed; it is index 1 " in full.problems()
    with tampering(full):
        swap(full, tables.batches.c.number, 1, 2)
        assert "Batch 2 was reordered: it stands at 1" in full.problems()
    (row,) = full.execute(sa.select(tables.batches).filter_by(number=1))
    turned = {"members": row["members"][8:] + row["members"][:8]}
    turned["leaves"] = row["leaves"][32:] + row["leaves"][:32]
    full.execute(tables.batches.update().filter_by(number=1).values(turned))
    assert "Batch 1 (indexes 4 to 5) was changed or reordered" in full.problems()


def remove_record(log, number):
    log.execute(tables.records.delete().filter_by(id=number))
    for table in tables.explanations, tables.listings:
        log.execute(table.delete().filter_by(record_id=number))


def test_a_clean_cut_is_caught_and_is_not_sealed_over(full):
    before = checkpoints.parse(
        full.execute(sa.select(tables.batches).filter_by(number=3))[0]["checkpoint"]
    )
    remove_record(full, full.number("g"))
    full.execute(tables.batches.delete().filter_by(number=4))
    assert verify(full.database, full.trusted, before).intact
    assert "Batch 4 was cut off the end" in full.problems()
    with pytest.raises(SkewlightError, match="does not go on from"):
        full.add("h")
    assert "cut off" in full.problems()

    full.sealer.recover("operator", "Restored last night's backup")
    result = full.seal().verify()
    assert (result.intact, result.records, result.unsealed) == (True, 7, 0)
    assert "operator restarted sealing" in result.remarks[0]
    with pytest.raises(SkewlightError, match="nothing to recover"):
        full.sealer.recover("operator", "Again")


def test_a_log_that_is_sealed_anew_with_another_key_is_caught(full, tmp_path):
    full.execute(tables.explanations.update().values(output=0))
    full.execute(tables.batches.delete())
    members = [row["id"] for row in full.execute(sa.select(tables.records))]
    members += [-row["id"] for row in full.execute(sa.select(tables.entries))]
    full.execute(tables.unsealed.insert(), [{"member": own} for own in members])
    Sealer(full.database, Keys(full.database, tmp_path / "forged")).catch_up()
    assert "Batch 0 is signed by the key" in full.problems()


def test_what_is_slipped_in_is_caught(full):
    (row,) = full.execute(sa.select(tables.records).filter_by(id=1))
    with tampering(full):
        full.execute(tables.records.insert(), row | {"id": 50, "event_id": "forged"})
        assert "Record 50 was added" in full.problems()
    with tampering(full):
        (entry,) = full.execute(sa.select(tables.entries).filter_by(kind="label"))
        full.execute(tables.entries.insert(), entry | {"id": 60})
        assert "Entry 60 was added" in full.problems()
    remove_record(full, 3)
    stub = {"record_id": 3, "model_id": 1, "reason": "rare", "time": 0, "sealed": 1}
    for entry_id, problem in (3, "that entry 3 erased was changed"), (2, "has no such erasure"):
        with tampering(full):
            full.execute(tables.erased.insert(), stub | {"entry_id": entry_id})
            assert problem in full.problems()


def test_keys_rotate_and_an_old_one_cannot_come_back(full):
    old = full.keys.private()
    name = full.sealer.rotate_key("operator")
    assert full.add("h").verify().checkpoint.key == name != checkpoints.key_name(old.public_key())
    assert full.verify().intact
    assert full.keys.private_file.stat().st_mode & 0o077 == 0

    full.feed_bytes(event("i"))
    outside, thief = full.keys.checkpoint(), Sealer(full.database, full.keys)
    thief._keys = type("Stolen", (), {"log": full.keys.log, "private": lambda _: old})()
    with full.database.write() as connection:
        thief._seal(connection, unsealed.take_oldest(connection, 10), outside)
    assert "signed by a key that had been replaced" in full.problems()
    with pytest.raises(SkewlightError, match="does not go on from"):
        full.sealer.step()


def test_a_forged_signature_is_caught(full):
    last = full.keys.checkpoint()
    forged = msgspec.structs.replace(last, time="2020").signed(Ed25519PrivateKey.generate())
    full.execute(tables.batches.update().filter_by(number=4).values(checkpoint=forged.text))
    problems = verify(full.database, full.trusted, forged).problems
    assert problems == ["Batch 4 has a signature that does not match."]


def test_a_lost_key_stops_sealing_until_someone_owns_up(full):
    shutil.rmtree(full.keys.folder)
    with pytest.raises(SkewlightError, match="signing key cannot be read"):
        full.add("h")
    full.sealer.recover("operator", "The disk died")
    assert full.seal().verify().records == 8


def test_a_crash_before_the_outside_copy_is_made_good(log):
    kept = log.add("a").keys.checkpoint()
    log.add("b").keys.keep(kept)
    assert log.verify().records == 2
    assert log.seal().keys.checkpoint().number == 1


def test_racing_sealers_and_a_verifier_agree(database, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(sealer, "BATCH_SIZE", 7)
    log = Log(database, bundle, tmp_path).add("first")

    def work(thread):
        for step in range(12):
            with database.write() as connection:
                entries.append_all(connection, "label", "test", [({}, "1", None)] * 10)
            Sealer(database, log.keys).catch_up()
            assert step % 4 or log.problems() == ""

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    result = log.seal().verify()
    assert (result.problems, result.entries, result.unsealed) == ([], 481, 0)
    assert result.checkpoint.first + result.checkpoint.size == 482
