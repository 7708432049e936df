"""Building the log's index again from the batches, when it is missing or damaged."""

from skewlight.audit.sealing import leaves, merkle
from skewlight.audit.sealing.chain import Chain, next_rows
from skewlight.audit.sealing.checkpoints import Checkpoint
from skewlight.audit.sealing.log_index import IndexLoss, LogIndex
from skewlight.store import log_integrity
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow

#: This stands in for an entry's number when a whole batch is damaged.
_UNKNOWN_ENTRY = 0


class IndexBuilder:
    """Reads the batches in order, and lists only the entries that still match their leaves.

    It checks no signature. The caller must check that of the latest checkpoint.
    """

    def __init__(self) -> None:
        self._index = LogIndex()
        self._chain = Chain(None, lambda _: self._damaged_entries.append(_UNKNOWN_ENTRY))
        self._damaged_entries: list[int] = []
        self._last_record = 0

    def advance(self, transaction: Transaction) -> bool:
        """Read one page of batches, and return whether there are more."""
        sealed = list(self._chain.follow(next_rows(transaction, self._chain.number)))
        entry_members = [member for member, *_ in sealed if member < 0]
        rows = leaves.read_members(transaction, entry_members, leaves.ModelHashes())
        for member, leaf_hash, log_position, batch in sealed:
            self._index.add_member(member)
            self._last_record = max(self._last_record, member)
            if member > 0:
                continue
            row = rows.get(member)
            leaf = row and leaves.canonical(log_position, member, row, {})
            if row and leaf and merkle.leaf_hash(leaf) == leaf_hash:
                self._index.list_entry(EntryRow(*row), batch)
            else:
                self._damaged_entries.append(-member)
        return self._chain.has_more(transaction)

    def finish(self, transaction: Transaction, latest: Checkpoint | None) -> LogIndex:
        """Read the remaining batches and return the index. Any damage is noted in its `loss`."""
        while self.advance(transaction):
            pass
        if self._chain.latest != latest:
            self._damaged_entries.append(_UNKNOWN_ENTRY)
        if self._damaged_entries:
            # A label can be sealed before its record, so unsealed records may be affected too.
            newest_record = log_integrity.newest_record_id(transaction)
            self._index.loss = IndexLoss(
                self._damaged_entries[0], max(self._last_record, newest_record)
            )
        return self._index
