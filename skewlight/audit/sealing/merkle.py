"""Merkle trees as in RFC 9162, section 2.1."""

from collections.abc import Sequence
from hashlib import sha256


def leaf_hash(content: bytes) -> bytes:
    return sha256(b"\0" + content).digest()


def levels(leaves: Sequence[bytes]) -> list[Sequence[bytes]]:
    """From the leaves up to the root. A node with no sibling moves up as it is."""
    found = [leaves]
    while len(level := found[-1]) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        above = [sha256(b"\1" + left + right).digest() for left, right in pairs]
        found.append([*above, *level[2 * len(above) :]])
    return found


def root(leaves: Sequence[bytes]) -> bytes:
    return levels(leaves)[-1][0]


def path(tree: Sequence[Sequence[bytes]], place: int) -> list[bytes]:
    siblings = ((level, (place >> height) ^ 1) for height, level in enumerate(tree))
    return [level[sibling] for level, sibling in siblings if sibling < len(level)]


def root_from(leaf: bytes, place: int, size: int, siblings: Sequence[bytes]) -> bytes | None:
    """The root that an inclusion path leads to; None if it does not fit a tree of this size."""
    if not 0 <= place < size:
        return None
    node, rest = leaf, list(reversed(siblings))
    while size > 1:
        if place ^ 1 < size:
            if not rest:
                return None
            node = sha256(b"\1" + (rest.pop() + node if place & 1 else node + rest.pop())).digest()
        place, size = place >> 1, (size + 1) >> 1
    return None if rest else node
