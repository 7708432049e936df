"""Arriving ids are checked against the tombstones a column at a time."""

import pyarrow as pa

from skewlight.audit import entries
from skewlight.audit.erasure import erase
from skewlight.store.suppression import erased_rows
from skewlight.store.tombstones import Tombstones
from tests.support.tampering import back_up, restore

IDS = ["a", "é/1", "a ", "b", "a"]


def erased(database):
    with database.write() as transaction:
        return erased_rows(transaction, pa.array(IDS)).tolist()


def test_each_erasure_is_seen_at_once_even_after_a_restore(log):
    backup = back_up(log.add("a", "é/1", "b"))
    assert erased(log.database) == [False] * 5
    erase(log.database, "a", "admin")
    assert erased(log.database) == [True, False, False, False, True]
    erase(log.database, "é/1", "admin")
    assert erased(log.database) == [True, True, False, False, True]
    restore(log, backup)
    erase(log.database, "b", "admin")
    assert erased(log.database) == [False, False, False, True, False]


def test_an_erasure_of_an_earlier_release_has_no_hint_and_still_counts(log):
    erase(log.add("b").database, "b", "admin")
    with log.database.write() as transaction:
        marks = Tombstones.for_marking(transaction)
        entry_id = entries.append(transaction, "erasure", "admin", {"cause": "request"})
        marks.bury([marks.id_mark("a")], entry_id)
    assert erased(log.database) == [True, False, False, True, True]
