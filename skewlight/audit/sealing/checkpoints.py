"""Checkpoints: the signed statements that seal the log, one for each batch.

A checkpoint signs its batch's Merkle root and the digest of the previous checkpoint. Its signature
thus covers all earlier batches too.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from skewlight.store import batches
from skewlight.store.database import Transaction

#: Public keys by their `key_name`.
PublicKeys = Mapping[str, Ed25519PublicKey]
#: A batch stores each member as a little-endian 64-bit integer.
MEMBER_BYTES = 8


def key_name(key: Ed25519PublicKey) -> str:
    """Return the short fingerprint by which checkpoints name a key."""
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The seal of one batch. The order of the fields is part of what is signed."""

    #: The database's identity.
    log: str
    #: The batch's number, counted from 0.
    number: int
    #: The position in the log of the batch's first member.
    first: int
    #: The number of members in the batch.
    size: int
    #: The Merkle root of the members' leaves, in hexadecimal.
    root: str
    #: The SHA-256 of the packed members. It fixes which member each leaf belongs to, which the
    #: leaf itself cannot show once the member is erased.
    members: str
    #: The digest of the previous checkpoint. It is empty in the first one.
    previous: str
    time: str
    #: The name of the signing key.
    key: str
    signature: str = ""

    @property
    def end(self) -> int:
        """The number of members in the log, up to and including this batch."""
        return self.first + self.size

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._statement() + self.signature.encode()).hexdigest()

    def _statement(self) -> bytes:
        """Return the bytes that are signed: a line for each field except the signature."""
        lines = ["skewlight checkpoint 1", *msgspec.structs.astuple(self)[:-1]]
        return "".join(f"{line}\n" for line in lines).encode()

    def signed(self, key: Ed25519PrivateKey) -> "Checkpoint":
        return msgspec.structs.replace(self, signature=key.sign(self._statement()).hex())

    def fault(self, trusted: PublicKeys) -> str | None:
        """Say what is wrong with the signature, in words that can follow "Batch 3", or None."""
        if self.key not in trusted:
            return f"is signed by the key {self.key!r}, which is not among the public keys"
        try:
            trusted[self.key].verify(bytes.fromhex(self.signature), self._statement())
        except (InvalidSignature, ValueError):
            return "has a signature that does not match"
        return None


def parse(text: Any) -> Checkpoint | None:
    """Decode a checkpoint. Return None for anything else, since stored values may be damaged."""
    try:
        return msgspec.json.decode(text, type=Checkpoint)
    except (msgspec.DecodeError, TypeError):
        return None


def stored(transaction: Transaction, number: int | None = None) -> Checkpoint | None:
    """Return the database's checkpoint with this number, or its latest if none is given."""
    return parse(batches.checkpoint_text(transaction, number))


def pack_members(members: list[int]) -> bytes:
    return np.array(members, "<i8").tobytes()


def unpack_members(blob: bytes) -> list[int]:
    return np.frombuffer(blob, "<i8").tolist()


def record_range(members: list[int]) -> tuple[int, int]:
    """Return the lowest and highest record number among the members, or (0, 0) if none."""
    record_ids = [member for member in members if member > 0]
    return min(record_ids, default=0), max(record_ids, default=0)
