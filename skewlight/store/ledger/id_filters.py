"""A Bloom filter of each file's ids, so that a search opens only the files that may have an id.

The method is Bloom's (1970), with the double hashing of Kirsch and Mitzenmacher (2006). The filters
lie in the database. Each is cut into shards, and a search for one id reads one shard of each. The
hash and the constants are a stored format.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from skewlight.schema.arrays import Array
from skewlight.store.database import Transaction
from skewlight.store.sql import insert_tuples, tuples
from skewlight.store.tables import ledger_id_filters

_SHARDS = 16
#: With these two, about one filter in 1,200 wrongly says that it has a given id.
_BITS_PER_ID = 16
_PROBES = 6


def hash_ids(ids: pa.Array | pa.ChunkedArray) -> Array:
    """A 64-bit hash of each id, which is the same in every process and release."""
    encoded_ids = ids.cast(pa.binary()).to_numpy(zero_copy_only=False).tolist()
    return np.fromiter(map(xxh3_64_intdigest, encoded_ids), np.uint64, len(encoded_ids))


def build(ids: pa.ChunkedArray) -> list[bytes]:
    """The shards of a filter for these ids."""
    hashes = hash_ids(ids)
    shard_bits = 8 * (len(hashes) * _BITS_PER_ID // (8 * _SHARDS) + 8)
    shard_starts = (hashes % _SHARDS).astype(np.int64) * shard_bits
    bits = np.zeros(_SHARDS * shard_bits, bool)
    for probe in range(_PROBES):
        bits[shard_starts + _positions(hashes, probe, shard_bits)] = True
    return [shard.tobytes() for shard in np.packbits(bits, bitorder="little").reshape(_SHARDS, -1)]


def _positions(hashes: Array, probe: Array | int, bit_counts: Array | int) -> Array:
    """The bit that a probe tests, in shards of these sizes. The arguments are broadcast."""
    starts = (hashes >> 32).astype(np.uint32)
    steps = (hashes >> 4).astype(np.uint32) * np.uint32(0x9E3779B1)
    # The sum wraps around at 32 bits. The product and the shift then scale it to the shard.
    return ((starts + steps * np.asarray(probe, np.uint32)).astype(np.int64) * bit_counts) >> 32


def save(transaction: Transaction, part_id: int, shards: Sequence[bytes]) -> None:
    rows = [(number, part_id, bits) for number, bits in enumerate(shards)]
    insert_tuples(transaction, ledger_id_filters, ["shard", "part_id", "bits"], rows)


def read(transaction: Transaction, part_id: int) -> list[bytes]:
    query = sa.select(ledger_id_filters.c.bits).filter_by(part_id=part_id)
    return list(transaction.scalars(query.order_by(ledger_id_filters.c.shard)))


def may_contain(shards: Sequence[bytes], hashes: Array) -> Array:
    """For each hash from `hash_ids`, whether this one filter may have its id."""
    bits = np.frombuffer(b"".join(shards), np.uint8).reshape(_SHARDS, -1)
    positions = _positions(hashes[:, None], np.arange(_PROBES), 8 * bits.shape[1])
    tested_bytes = bits[(hashes % _SHARDS)[:, None], positions >> 3]
    return np.asarray(((tested_bytes >> (positions & 7)) & 1).all(axis=1))


def parts_without(transaction: Transaction, ids: pa.Array | pa.ChunkedArray) -> set[int]:
    """The ids of the parts that surely have none of these ids. A batch is never among them."""
    return parts_without_hashes(transaction, hash_ids(ids))


def parts_without_hashes(transaction: Transaction, hashes: Array) -> set[int]:
    """The same, for ids of which only the results of `hash_ids` are known."""
    shard_of_hash = hashes % _SHARDS
    shards = np.unique(shard_of_hash).tolist()
    misses: list[set[int]] = []
    for shard in shards:
        query = sa.select(*ledger_id_filters.c["part_id", "bits"]).filter_by(shard=shard)
        filters = tuples(transaction, query)
        misses.append(_filters_without(filters, hashes[shard_of_hash == shard]))
    return set.intersection(*misses) if misses else set()


def _filters_without(filters: list[tuple[int, bytes]], hashes: Array) -> set[int]:
    """Test every hash against one shard of every filter."""
    sizes = np.array([len(bits) for _, bits in filters], np.int64)
    all_bytes = np.frombuffer(b"".join(bits for _, bits in filters), np.uint8)
    byte_starts = np.cumsum(sizes) - sizes
    # Each probe keeps only the pairs of a filter and a hash that have passed so far.
    filter_of_pair = np.repeat(np.flatnonzero(sizes), len(hashes))
    hash_of_pair = np.tile(hashes, np.count_nonzero(sizes))
    for probe in range(_PROBES):
        positions = _positions(hash_of_pair, probe, 8 * sizes[filter_of_pair])
        tested_bytes = all_bytes[byte_starts[filter_of_pair] + (positions >> 3)]
        is_set = (tested_bytes >> (positions & 7)) & 1 == 1
        filter_of_pair = filter_of_pair[is_set]
        hash_of_pair = hash_of_pair[is_set]
    lacking = np.setdiff1d(np.flatnonzero(sizes), filter_of_pair)
    return {filters[index][0] for index in lacking}
