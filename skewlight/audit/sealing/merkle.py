"""Merkle trees and inclusion proofs, as defined in RFC 9162, section 2.1.

A tree's root depends on all its leaves. A short path of hashes proves that one leaf is among them:

>>> hashes = [leaf_hash(content) for content in (b"a", b"b", b"c")]
>>> siblings = path(levels(hashes), 2)
>>> root_from(hashes[2], 2, 3, siblings) == root(hashes)
True
>>> root_from(leaf_hash(b"forged"), 2, 3, siblings) == root(hashes)
False
"""

from collections.abc import Sequence
from hashlib import sha256

#: Leaves and inner nodes get different prefixes, so that one cannot be passed off as the other.
_LEAF_PREFIX = b"\0"
_NODE_PREFIX = b"\1"


def leaf_hash(content: bytes) -> bytes:
    return sha256(_LEAF_PREFIX + content).digest()


def levels(leaves: Sequence[bytes]) -> list[Sequence[bytes]]:
    """Return the tree over these leaf hashes, level by level from the leaves to the root."""
    level = leaves
    tree = [level]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        parents = [sha256(_NODE_PREFIX + left + right).digest() for left, right in pairs]
        if len(level) % 2:
            # The last node has no sibling, so it moves up unchanged.
            parents.append(level[-1])
        level = parents
        tree.append(level)
    return tree


def root(leaves: Sequence[bytes]) -> bytes:
    return levels(leaves)[-1][0]


def path(tree: Sequence[Sequence[bytes]], place: int) -> list[bytes]:
    """Return the inclusion path of leaf number `place`: its siblings' hashes up to the root."""
    siblings = []
    for height, level in enumerate(tree):
        # Two siblings' places differ only in their lowest bit.
        sibling_place = (place >> height) ^ 1
        if sibling_place < len(level):
            siblings.append(level[sibling_place])
    return siblings


def root_from(leaf: bytes, place: int, size: int, siblings: Sequence[bytes]) -> bytes | None:
    """Return the root that an inclusion path leads to from a leaf's hash.

    Returns None if the path does not fit leaf number `place` of a tree with `size` leaves.
    """
    if not 0 <= place < size:
        return None
    node = leaf
    unused_siblings = list(reversed(siblings))
    while size > 1:
        has_sibling = (place ^ 1) < size
        if has_sibling:
            if not unused_siblings:
                return None
            sibling = unused_siblings.pop()
            children = sibling + node if place % 2 else node + sibling
            node = sha256(_NODE_PREFIX + children).digest()
        place //= 2
        size = (size + 1) // 2
    return None if unused_siblings else node
