"""Merkle roots and inclusion paths agree with RFC 9162."""

import hashlib

from hypothesis import given
from hypothesis import strategies as st

from skewlight.audit.sealing import merkle


def tree_hash(contents):
    """Compute a root by the recursive definition in RFC 9162, as an independent oracle."""
    if len(contents) == 1:
        return hashlib.sha256(b"\0" + contents[0]).digest()
    # The left subtree has the largest power of two that is below the number of leaves.
    split = 2 ** ((len(contents) - 1).bit_length() - 1)
    return hashlib.sha256(
        b"\1" + tree_hash(contents[:split]) + tree_hash(contents[split:])
    ).digest()


@given(st.integers(1, 70), st.data())
def test_trees_and_paths_follow_the_standard(size, data):
    contents = [bytes([number]) for number in range(size)]
    place = data.draw(st.integers(0, size - 1))
    hashes = [merkle.leaf_hash(content) for content in contents]
    path = merkle.path(merkle.levels(hashes), place)
    root = tree_hash(contents)
    assert merkle.root(hashes) == root
    assert merkle.root_from(hashes[place], place, size, path) == root
    assert merkle.root_from(hashes[place], place + 1, size, path) != root
    assert merkle.root_from(hashes[place], place, size, [*path, root]) is None
