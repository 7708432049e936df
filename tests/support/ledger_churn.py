"""A process that folds the ledger and erases ids without a pause, and dies at the worst moments.

Its arguments are a database's URL, a seed, and the ids. It ends with 0 once all are erased.
"""

import os
import random
import sys
import time
from contextlib import suppress

from skewlight import SkewlightError
from skewlight.audit import erasure, ledger_erasure
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.store.database import Database, DatabaseError
from skewlight.store.ledger.reading import Ledger
from skewlight.store.ledger.rewriting import Rewrite
from skewlight.store.tombstones import Tombstones

_CRASH_CHANCE = 0.08


def crash_after(method, draw):
    def crashing(*arguments):
        result = method(*arguments)
        if draw.random() < _CRASH_CHANCE:
            os._exit(9)
        return result

    return crashing


def was_counted(database, event_id):
    """An id's label may come first. Erasing it then would keep its prediction out of the counts."""
    with database.read() as transaction:
        was_erased = Tombstones.for_reading(transaction).buried_ids([event_id])
    return was_erased or Ledger(database).find([event_id])


def churn(url, seed, *event_ids):
    draw = random.Random(seed)
    # The moments: a file is written, a swap is not yet committed, old files are not yet deleted.
    Rewrite.add_file = crash_after(Rewrite.add_file, draw)
    Rewrite.swap = crash_after(Rewrite.swap, draw)
    ledger_erasure.finish_erasures = crash_after(ledger_erasure.finish_erasures, draw)
    ledger_erasure.WRITER_SECONDS = 1
    database = Database(url)
    for event_id in event_ids:
        while True:
            # The id may not have arrived yet, and the database may be restarting.
            with suppress(SkewlightError, DatabaseError):
                LedgerFolder(database).step(final=True)
                if was_counted(database, event_id):
                    erasure.erase(database, event_id, "admin")
                    print(event_id, flush=True)
                    break
            time.sleep(0.2)


if __name__ == "__main__":
    churn(*sys.argv[1:])
