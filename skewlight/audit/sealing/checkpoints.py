"""Checkpoints: each signs one batch's Merkle root, and through `previous` all before it."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from skewlight.store import batches
from skewlight.store.database import Transaction

PublicKeys = Mapping[str, Ed25519PublicKey]


def key_name(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    #: The database's identity.
    log: str
    number: int
    #: The log index of the batch's first member, and how many it has.
    first: int
    size: int
    root: str
    #: The SHA-256 of its members' ids. An erased member's leaf can no longer show whose it is.
    members: str
    previous: str
    time: str
    key: str
    signature: str = ""

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._statement() + self.signature.encode()).hexdigest()

    def _statement(self) -> bytes:
        lines = ["skewlight checkpoint 1", *msgspec.structs.astuple(self)[:-1]]
        return "".join(f"{line}\n" for line in lines).encode()

    def signed(self, key: Ed25519PrivateKey) -> "Checkpoint":
        return msgspec.structs.replace(self, signature=key.sign(self._statement()).hex())

    def fault(self, trusted: PublicKeys) -> str | None:
        """What is wrong with its signature."""
        if self.key not in trusted:
            return f"is signed by the key {self.key!r}, which is not among the public keys"
        try:
            trusted[self.key].verify(bytes.fromhex(self.signature), self._statement())
        except (InvalidSignature, ValueError):
            return "has a signature that does not match"
        return None


def parse(text: Any) -> Checkpoint | None:
    try:
        return msgspec.json.decode(text, type=Checkpoint)
    except (msgspec.DecodeError, TypeError):
        return None


def stored(transaction: Transaction, number: int | None = None) -> Checkpoint | None:
    """The database's checkpoint of this number, or else its latest."""
    return parse(batches.checkpoint_text(transaction, number))


def pack_members(members: list[int]) -> bytes:
    return np.array(members, "<i8").tobytes()


def unpack_members(blob: bytes) -> list[int]:
    return np.frombuffer(blob, "<i8").tolist()


def record_range(members: list[int]) -> tuple[int, int]:
    ids = [member for member in members if member > 0] or [0]
    return min(ids), max(ids)
