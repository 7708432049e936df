"""Images, stored once by content. A record names its images by digest, which the seal covers."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

import sqlalchemy as sa

from skewlight.schema.digests import split_digests
from skewlight.store.database import Transaction
from skewlight.store.sql import among, insert
from skewlight.store.tables import image_uses, images, records


class HasImages(Protocol):
    """A record. `images` holds the digests of its images, end to end."""

    @property
    def images(self) -> bytes | None: ...


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def store(transaction: Transaction, contents: Iterable[bytes]) -> None:
    """Store images. Call this in the transaction that adds the records that use them."""
    by_digest = {digest_of(content): content for content in contents}
    rows = [{"digest": digest, "content": by_digest[digest]} for digest in sorted(by_digest)]
    if rows:
        transaction.execute(insert(transaction, images).on_conflict_do_nothing(), rows)


def load(transaction: Transaction, digests: Collection[bytes]) -> dict[bytes, bytes]:
    query = sa.select(images).where(among(transaction, images.c.digest, list(digests)))
    return dict(transaction.execute(query).all())


def intact(transaction: Transaction, digests: Collection[str]) -> dict[str, bytes]:
    """The images that are stored and still match their digests, which are in hexadecimal."""
    contents = load(transaction, [bytes.fromhex(digest) for digest in digests])
    return {
        digest.hex(): content
        for digest, content in contents.items()
        if digest_of(content) == digest
    }


def of_records(transaction: Transaction, holders: Iterable[HasImages]) -> dict[str, bytes]:
    """The intact images of these records, by their digests in hexadecimal."""
    digests = {digest.hex() for record in holders for digest in split_digests(record.images or b"")}
    return intact(transaction, digests)


def note_uses(transaction: Transaction, which: sa.ColumnElement[bool]) -> None:
    """Note which images the chosen records use, so that a shared image outlasts an erasure."""
    if rows := _uses(transaction, which):
        transaction.execute(insert(transaction, image_uses).on_conflict_do_nothing(), rows)


def release(transaction: Transaction, record_ids: Sequence[int]) -> None:
    """Before records are removed: remove the images that no other record uses."""
    uses = _uses(transaction, among(transaction, records.c.id, record_ids))
    if digests := list({row["digest"] for row in uses}):
        key: dict[str, Any] = {name: sa.bindparam(name) for name in ("digest", "record_id")}
        transaction.execute(image_uses.delete().filter_by(**key), uses)
        used = sa.exists().where(image_uses.c.digest == images.c.digest)
        transaction.execute(
            images.delete().where(among(transaction, images.c.digest, digests), ~used)
        )


def are_intact(transaction: Transaction, record_id: int, joined: bytes) -> bool:
    """Whether a record has all the images that its joined digests name, unchanged."""
    wanted = set(split_digests(joined))
    used = sa.select(images.c.content).join(image_uses, image_uses.c.digest == images.c.digest)
    used = used.where(image_uses.c.record_id == record_id)
    contents = transaction.scalars(used.where(among(transaction, images.c.digest, list(wanted))))
    return {digest_of(content) for content in contents} == wanted


def _uses(transaction: Transaction, which: sa.ColumnElement[bool]) -> list[dict[str, object]]:
    query = sa.select(records.c.id, records.c.images).where(which, records.c.images.is_not(None))
    return [
        {"digest": digest, "record_id": id}
        for id, joined in transaction.execute(query)
        for digest in split_digests(joined)
    ]
