"""Labels that arrive later. Those of audited predictions go into the log; the others expire."""

from skewlight.audit import entries
from skewlight.store import labels
from skewlight.store.database import Database, lock

#: A label may come before its prediction. After this many seconds, the prediction wasn't sampled.
_UNMATCHED_SECONDS = 86_400
#: Each pass reaches this far back, for transactions and predictions that came a little late.
_OVERLAP_SECONDS = 30
_PAGE = 2_000


class LabelMatcher:
    """Looks at a label when it is new, and once more before it expires."""

    def __init__(self, database: Database):
        self._database, self._since = database, 0.0

    def step(self) -> bool:
        """Returns whether more is waiting."""
        began = self._database.clock.now()
        expiry = began - _UNMATCHED_SECONDS
        if self._match(since=self._since) or self._match(before=expiry):
            return True
        self._since = began - _OVERLAP_SECONDS
        with self._database.write() as transaction:
            labels.delete_unmatched(transaction, received_before=expiry)
        return False

    def _match(self, since: float | None = None, before: float | None = None) -> bool:
        """Log a page of the labels received in this period. Return whether the page was full."""
        with self._database.read() as transaction:
            event_ids = labels.matchable_ids(transaction, _PAGE, since, before)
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
        return len(event_ids) == _PAGE
