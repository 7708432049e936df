"""Edits that damage a sealed log, shared by the tests that must notice them."""

from skewlight.store import tables

LATEST_VERDICT = "id = (SELECT max(id) FROM entries WHERE kind = 'verdict')"
RELIST_AS_CORRECT = "UPDATE listings SET verdict = 1 WHERE record_id = 1"
REWRITE_VERDICT = f"""UPDATE entries SET facts = '{{"verdict":"correct"}}' WHERE {LATEST_VERDICT}"""
DROP_INDEX = "DELETE FROM settings WHERE name = 'log index head'"
CHANGE_KEY = f"UPDATE settings SET value = '{'ab' * 32}' WHERE name = 'tombstone key'"
#: Ways to alter what the page of record 1 shows, as SQL statements for `reviewed_log`.
CHANGES_OF_A_RECORD = {
    "verdict deleted": [f"DELETE FROM entries WHERE {LATEST_VERDICT}", RELIST_AS_CORRECT],
    "verdict deleted with the index": [
        f"DELETE FROM entries WHERE {LATEST_VERDICT}",
        RELIST_AS_CORRECT,
        DROP_INDEX,
    ],
    "verdict rewritten without a batch": [
        REWRITE_VERDICT,
        f"UPDATE entries SET batch = NULL WHERE {LATEST_VERDICT}",
    ],
    "verdict rewritten and queued again": [
        REWRITE_VERDICT,
        f"UPDATE entries SET batch = NULL WHERE {LATEST_VERDICT}",
        f"INSERT INTO unsealed SELECT -id FROM entries WHERE {LATEST_VERDICT}",
    ],
    "verdict in another batch": [f"UPDATE entries SET batch = 0 WHERE {LATEST_VERDICT}"],
    "verdict in no such batch": [f"UPDATE entries SET batch = 99 WHERE {LATEST_VERDICT}"],
    "verdict moved": [f"UPDATE entries SET record_id = 2 WHERE {LATEST_VERDICT}"],
    "verdict unreadable": [f"UPDATE entries SET facts = 'x' WHERE {LATEST_VERDICT}"],
    "note removed": [f"UPDATE entries SET note = NULL, salt = NULL WHERE {LATEST_VERDICT}"],
    "label deleted": ["DELETE FROM entries WHERE kind = 'label'"],
    "label changed": ["UPDATE entries SET note = '0' WHERE kind = 'label'"],
    "label emptied": ["UPDATE entries SET note = NULL, salt = NULL WHERE kind = 'label'"],
    "record rewritten and queued again": [
        "UPDATE explanations SET output = 0 WHERE record_id = 1",
        "INSERT INTO unsealed VALUES (1)",
        "UPDATE batches SET lowest = 0, highest = 0 WHERE number = 0",
    ],
    "bundle's digest changed": [f"UPDATE models SET digest = '{'0' * 64}'"],
}


def remove_record(log, number):
    log.execute(tables.records.delete().filter_by(id=number))
    for table in tables.explanations, tables.listings:
        log.execute(table.delete().filter_by(record_id=number))
