"""The log's index: which members are sealed, and which sealed entries belong to each record.

An inclusion proof shows that one entry is in the log. It cannot show that no other entry was
deleted, such as a record's latest verdict. The index can show that by reading four rows.

The index is a Merkle tree over members' numbers. Its lowest nodes are pages, each for a run of
numbers. The sealer signs its root together with the latest checkpoint. Everything in the index
follows from the log, so `index_builder` can always build it again.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys
from skewlight.store import index_nodes
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow
from skewlight.store.index_nodes import IndexNode

#: Holds and their releases are listed under this number, which no record has.
HOLDS = -1
#: The number of consecutive members that one page covers.
_PAGE_SIZE = 256
#: The most children that a node has. The root is an exception, and has as many as it needs.
_FAN_OUT = 32
#: Pages are at level 0, so the path from the root to a page has four nodes.
_ROOT_LEVEL = 3


class IndexDamaged(Exception):
    """A node of the index is missing, or does not match the hash in its parent."""


class IndexLoss(msgspec.Struct, frozen=True):
    """The first entry that was already damaged when the index was built.

    Nobody can tell any longer what the entry was about. It may have been a hold, or have belonged
    to any record up to `last_record`. `entry` is 0 if a whole batch was damaged.
    """

    entry: int
    last_record: int


class IndexHead(msgspec.Struct, frozen=True):
    """The signed root of the index. The order of the fields is part of what is signed."""

    #: The digest of the checkpoint up to which the index goes.
    checkpoint: str
    root: bytes
    loss: IndexLoss | None
    #: By model, the hash of its facts as they were when its first record was sealed.
    model_hashes: dict[int, bytes]
    signature: bytes = b""

    def _statement(self) -> bytes:
        signed_fields = msgspec.json.encode(msgspec.structs.astuple(self)[:-1])
        return b"skewlight index 1\n" + signed_fields

    def signed(self, key: Ed25519PrivateKey) -> "IndexHead":
        return msgspec.structs.replace(self, signature=key.sign(self._statement()))

    def is_signed_with(self, checkpoint: Checkpoint, trusted: PublicKeys) -> bool:
        """Return whether the key that signed the checkpoint has also signed this head."""
        try:
            trusted[checkpoint.key].verify(self.signature, self._statement())
        except (InvalidSignature, KeyError):
            return False
        return True


class _Page(msgspec.Struct, array_like=True):
    #: One bit for each member of the page, which is set once the member is sealed.
    sealed: bytearray = msgspec.field(default_factory=lambda: bytearray(_PAGE_SIZE // 8))
    #: By record number: the number and the batch of each of its entries.
    entries: dict[int, list[tuple[int, int]]] = {}


class LogIndex:
    """The index, whose nodes are read and checked when first needed.

    Use an instance within one transaction only. Any method that reads may raise IndexDamaged.
    """

    def __init__(self, transaction: Transaction | None = None, head: IndexHead | None = None):
        """Use `open` for the stored index. Without arguments, this makes an empty one in memory."""
        self.loss = head.loss if head else None
        self.model_hashes = dict(head.model_hashes) if head else {}
        self._transaction = transaction
        self._root = head.root if head else None
        self._nodes: dict[tuple[int, int], Any] = {}
        #: The positions of the pages that `save` must write.
        self._changed_pages: set[int] = set()

    @classmethod
    def open(
        cls, transaction: Transaction, latest: Checkpoint | None, trusted: PublicKeys | None
    ) -> "LogIndex | None":
        """Return the stored index, or None if it is missing, damaged or not up to `latest`.

        If `trusted` is None, only hashes are checked, and not the signature.
        """
        if latest is None:
            return cls()
        try:
            head = msgspec.json.decode(index_nodes.read_head(transaction) or "", type=IndexHead)
        except msgspec.DecodeError:
            return None
        if head.checkpoint != latest.digest:
            return None
        if trusted is not None and not head.is_signed_with(latest, trusted):
            return None
        index = cls(transaction, head)
        try:
            index.entries_of(HOLDS)
        except IndexDamaged:
            return None
        return index

    def is_sealed(self, member: int) -> bool:
        position, offset = divmod(member, _PAGE_SIZE)
        return bool(self._node(0, position).sealed[offset // 8] & (1 << (offset % 8)))

    def entries_of(self, subject: int) -> list[tuple[int, int]]:
        """Return the number and the batch of each sealed entry of a record, or of `HOLDS`."""
        return sorted(self._node(0, subject // _PAGE_SIZE).entries.get(subject, ()))

    def load(self, members: Iterable[int], entries: Iterable[EntryRow]) -> None:
        """Read the pages for these members and entries, so that damage shows before any change."""
        subjects = [*members, *filter(None, map(_subject_of, entries))]
        for position in {subject // _PAGE_SIZE for subject in subjects}:
            self._node(0, position)

    def add_member(self, member: int) -> None:
        position, offset = divmod(member, _PAGE_SIZE)
        self._node(0, position).sealed[offset // 8] |= 1 << (offset % 8)
        self._changed_pages.add(position)

    def list_entry(self, entry: EntryRow, batch: int) -> None:
        """List a sealed entry under its record, or under `HOLDS`. Other entries are not listed."""
        subject = _subject_of(entry)
        if subject is not None:
            position = subject // _PAGE_SIZE
            self._node(0, position).entries.setdefault(subject, []).append((entry.id, batch))
            self._changed_pages.add(position)

    def save(self, transaction: Transaction, latest: Checkpoint, key: Ed25519PrivateKey) -> None:
        """Store the changed pages and every node above them, and sign the new root."""
        if self._root is None:
            # This index was built from nothing, so it replaces whatever is stored.
            index_nodes.delete_all(transaction)
        changed_nodes = []
        positions = self._changed_pages
        for level in range(_ROOT_LEVEL):
            for position in positions:
                content = msgspec.msgpack.encode(self._node(level, position))
                changed_nodes.append(IndexNode(level, position, content))
                siblings = self._node(level + 1, _parent(level, position))
                siblings[position] = hashlib.sha256(content).digest()
            positions = {_parent(level, position) for position in positions}
        content = msgspec.msgpack.encode(self._node(_ROOT_LEVEL, 0))
        changed_nodes.append(IndexNode(_ROOT_LEVEL, 0, content))
        index_nodes.save(transaction, changed_nodes)
        root = hashlib.sha256(content).digest()
        head = IndexHead(latest.digest, root, self.loss, self.model_hashes).signed(key)
        index_nodes.save_head(transaction, msgspec.json.encode(head).decode())

    def check_nodes(self) -> None:
        """Read and check every node, without keeping the pages in memory."""
        for position in self._pages_under(_ROOT_LEVEL, 0):
            self._node(0, position)
            del self._nodes[0, position]

    def _pages_under(self, level: int, position: int) -> Iterator[int]:
        if level == 0:
            yield position
            return
        for child in self._node(level, position):
            yield from self._pages_under(level - 1, child)

    def _node(self, level: int, position: int) -> Any:
        """Return a `_Page` at level 0. A higher node maps its children's positions to hashes."""
        if (level, position) not in self._nodes:
            self._nodes[level, position] = self._read(level, position)
        return self._nodes[level, position]

    def _read(self, level: int, position: int) -> Any:
        """Read a node and check it against its parent. A node that was never written is empty."""
        if level == _ROOT_LEVEL:
            expected_hash = self._root
        else:
            expected_hash = self._node(level + 1, _parent(level, position)).get(position)
        if expected_hash is None or self._transaction is None:
            return {} if level else _Page()
        content = index_nodes.read_content(self._transaction, level, position)
        if not isinstance(content, bytes) or hashlib.sha256(content).digest() != expected_hash:
            raise IndexDamaged
        try:
            return msgspec.msgpack.decode(content, type=dict[int, bytes] if level else _Page)
        except msgspec.DecodeError:
            raise IndexDamaged from None


def _subject_of(entry: EntryRow) -> int | None:
    """Return the number under which the index lists this entry, or None if it is not listed."""
    if entry.kind in ("hold", "release"):
        return HOLDS
    return entry.record_id if isinstance(entry.record_id, int) and entry.record_id > 0 else None


def _parent(level: int, position: int) -> int:
    return 0 if level + 1 == _ROOT_LEVEL else position // _FAN_OUT
