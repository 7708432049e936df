"""Matching labels, which arrive separately, with their predictions.

The ledger keeps every label. One whose prediction has a record also becomes an entry of the audit
log. With the ledger off, labels lie in a table of their own, and those without a record expire.
"""

from skewlight.audit import entries
from skewlight.audit.ledger_labels import log_new_labels
from skewlight.store import labels
from skewlight.store.database import Database, lock
from skewlight.store.ledger.label_join import LabelJoin

#: A label may arrive before its prediction. If it still has no record after a day, the
#: prediction was probably not sampled.
_UNMATCHED_SECONDS = 86_400
#: Each pass overlaps the last by this much, to catch transactions and predictions that were late.
_OVERLAP_SECONDS = 30
#: The most labels matched in one transaction, so that other writers do not wait long.
_PAGE_LABELS = 2_000
#: A join may read the ids of the whole ledger. Between joins, a service rests this much longer.
_REST_FACTOR = 4


class LabelMatcher:
    def __init__(self, database: Database):
        self._database = database
        self._join = LabelJoin(database)
        self._since = 0.0
        self._rests_until = 0.0

    def step(self) -> bool:
        """Match one page of labels, and return whether more are waiting."""
        has_more = self._join.step()
        log_new_labels(self._database)
        return self._match_without_ledger() or has_more

    def paced_step(self) -> bool:
        """A step for a service's loop. It leaves most of the processor to the other loops."""
        clock = self._database.clock
        started = clock.monotonic()
        if started < self._rests_until:
            return False
        has_more = self.step()
        if not has_more:
            self._rests_until = clock.monotonic() + _REST_FACTOR * (clock.monotonic() - started)
        return has_more

    def _match_without_ledger(self) -> bool:
        """Try to match each label when it is new, and once more before it expires."""
        started_at = self._database.clock.now()
        expiry = started_at - _UNMATCHED_SECONDS
        if self._match(since=self._since) or self._match(before=expiry):
            return True
        self._since = started_at - _OVERLAP_SECONDS
        with self._database.write() as transaction:
            labels.delete_unmatched(transaction, received_before=expiry)
        return False

    def _match(self, since: float | None = None, before: float | None = None) -> bool:
        """Log a page of the labels received in this period. Return whether the page was full."""
        with self._database.read() as transaction:
            event_ids = labels.matchable_ids(transaction, _PAGE_LABELS, since, before)
        if not event_ids:
            return False
        with self._database.write() as transaction:
            lock(transaction, "erasure", shared=True)
            matches = labels.mark_matched(transaction, event_ids)
            entries.append_all(
                transaction,
                "label",
                entries.SYSTEM,
                [({}, match.label, match.record_id) for match in matches],
            )
        return len(event_ids) == _PAGE_LABELS
