"""The sealer refuses to sign a false log, and copes with new keys, crashes and other sealers."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from harness.running import audit_log, event
from skewlight import SkewlightError
from skewlight.audit import entries, export
from skewlight.audit.sealing import checkpoints, leaves, seal_check, sealer
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables, unsealed
from tests.audit.damage import remove_record
from tests.support.logs import Log, state_of


def test_a_clean_cut_is_caught_and_is_not_sealed_over(varied_log):
    before = checkpoints.parse(
        varied_log.execute(sa.select(tables.batches).filter_by(number=3))[0]["checkpoint"]
    )
    remove_record(varied_log, varied_log.number("g"))
    varied_log.execute(tables.batches.delete().filter_by(number=4))
    assert verify(varied_log.database, varied_log.trusted, before).intact
    assert "Batch 4 was cut off the end" in varied_log.problems()
    with pytest.raises(SkewlightError, match="does not go on from"):
        varied_log.add("h")
    assert "cut off" in varied_log.problems()

    varied_log.sealer.recover("operator", "Restored last night's backup")
    result = varied_log.seal().verify()
    assert result.intact
    assert result.records == 7
    assert result.unsealed == 0
    assert "operator restarted sealing" in result.remarks[0]
    with pytest.raises(SkewlightError, match="nothing to recover"):
        varied_log.sealer.recover("operator", "Again")


def test_keys_rotate_and_an_old_one_cannot_come_back(varied_log):
    old_key = varied_log.keys.private()
    name = varied_log.sealer.rotate_key("operator")
    assert varied_log.add("h").verify().checkpoint.key == name
    assert name != checkpoints.key_name(old_key.public_key())
    assert varied_log.verify().intact
    assert varied_log.keys.private_file.stat().st_mode & 0o077 == 0

    varied_log.feed_bytes(event("i"))
    # Someone who has kept the old key signs the next batch with it.
    outside = varied_log.keys.checkpoint()
    thief = Sealer(varied_log.database, varied_log.keys)
    with varied_log.database.write() as transaction:
        members = list(unsealed.take_oldest(transaction, 10))
        rows = leaves.read_members(transaction, members, thief._model_hashes)
        thief._seal_batch(transaction, members, rows, outside, old_key)
    assert "signed by a key that had been replaced" in varied_log.problems()
    with pytest.raises(SkewlightError, match="does not go on from"):
        varied_log.sealer.step()


def test_a_lost_key_stops_sealing_until_a_recovery_is_logged(varied_log):
    shutil.rmtree(varied_log.keys.folder)
    with pytest.raises(SkewlightError, match="signing key cannot be read"):
        varied_log.add("h")
    varied_log.sealer.recover("operator", "The disk died")
    assert varied_log.seal().verify().records == 8


def test_an_outside_checkpoint_left_behind_by_a_crash_catches_up(log):
    kept = log.add("a").keys.checkpoint()
    log.add("b").keys.keep(kept)
    assert log.verify().records == 2
    assert log.seal().keys.checkpoint().number == 1


def test_racing_sealers_and_a_verifier_agree(database, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(sealer, "BATCH_SIZE", 7)
    log = Log(database, bundle, tmp_path).add("first")

    def work(thread):
        for step in range(12):
            with database.write() as transaction:
                entries.append_all(transaction, "label", "test", [({}, "1", None)] * 10)
            Sealer(database, log.keys).catch_up()
            if step % 4 == 0:
                assert log.problems() == ""

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    result = log.seal().verify()
    assert result.problems == []
    # Four threads append 120 entries each, after the entry that names the key.
    assert result.entries == 481
    assert result.unsealed == 0
    assert result.checkpoint.first + result.checkpoint.size == 482


def test_a_rewritten_entry_is_not_sealed_a_second_time(reviewed_log):
    reviewed_log.execute(tables.entries.update().filter_by(id=1).values(actor="other", batch=None))
    reviewed_log.execute(tables.unsealed.insert().values(member=-1))
    for _ in "before the sealer", "after it":
        with reviewed_log.database.read() as transaction:
            assert seal_check.SealCheck(transaction, reviewed_log.keys).of_entries([1]) == {
                1: "broken"
            }
        reviewed_log.seal()


def test_new_records_do_not_vouch_for_a_changed_model(reviewed_log):
    (model,) = reviewed_log.execute(sa.select(tables.models))
    changed = model["description"] | {"threshold": 0.1}
    reviewed_log.execute(tables.models.update().values(description=changed))
    reviewed_log.feed_bytes(event("d"))
    Sealer(reviewed_log.database, reviewed_log.keys).catch_up()
    assert state_of(reviewed_log, 4) == "broken"
    reviewed_log.execute(tables.models.update().values(description={}))
    assert "Record 4 (id 'd') was changed" in reviewed_log.problems()
    with pytest.raises(export.UnreadableRecord, match="Record 1 cannot be read"):
        audit_log(reviewed_log.database)
    reviewed_log.execute(tables.models.update().values(description=model["description"]))
    assert state_of(reviewed_log, 4) == "sealed"
    assert reviewed_log.problems() == ""
