"""Images, stored once by content. A record names its images by digest, which the seal covers."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from skewlight.schema.digests import split_digests
from skewlight.store.database import Transaction, among, insert
from skewlight.store.tables import image_uses, images, records


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def store(connection: Transaction, contents: Iterable[bytes]) -> None:
    """In the transaction that adds their records, each with its digests in `images`."""
    found = {digest_of(content): content for content in contents}
    rows = [{"digest": digest, "content": found[digest]} for digest in sorted(found)]
    if rows:
        connection.execute(insert(connection, images).on_conflict_do_nothing(), rows)


def load(connection: Transaction, digests: Collection[bytes]) -> dict[bytes, bytes]:
    query = sa.select(images).where(among(connection, images.c.digest, list(digests)))
    return dict(connection.execute(query).all())


def intact(connection: Transaction, digests: Collection[str]) -> dict[str, bytes]:
    """By digest in hexadecimal, those that are there and still have it."""
    found = load(connection, [bytes.fromhex(digest) for digest in digests])
    return {digest.hex(): own for digest, own in found.items() if digest_of(own) == digest}


def of_records(connection: Transaction, found: Iterable[Any]) -> dict[str, bytes]:
    return intact(
        connection, {d.hex() for record in found for d in split_digests(record.images or b"")}
    )


def note_uses(connection: Transaction, which: sa.ColumnElement[bool]) -> None:
    if rows := _uses(connection, which):
        connection.execute(insert(connection, image_uses).on_conflict_do_nothing(), rows)


def release(connection: Transaction, record_ids: Sequence[int]) -> None:
    """Before records are removed: remove the images that no other record uses."""
    uses = _uses(connection, among(connection, records.c.id, record_ids))
    if digests := list({row["digest"] for row in uses}):
        own: dict[str, Any] = {name: sa.bindparam(name) for name in ("digest", "record_id")}
        connection.execute(image_uses.delete().filter_by(**own), uses)
        used = sa.exists().where(image_uses.c.digest == images.c.digest)
        connection.execute(
            images.delete().where(among(connection, images.c.digest, digests), ~used)
        )


def are_intact(connection: Transaction, record_id: int, joined: bytes) -> bool:
    wanted = set(split_digests(joined))
    used = sa.select(images.c.content).join(image_uses, image_uses.c.digest == images.c.digest)
    used = used.where(image_uses.c.record_id == record_id)
    found = connection.scalars(used.where(among(connection, images.c.digest, list(wanted))))
    return {digest_of(content) for content in found} == wanted


def _uses(connection: Transaction, which: sa.ColumnElement[bool]) -> list[dict[str, object]]:
    query = sa.select(records.c.id, records.c.images).where(which, records.c.images.is_not(None))
    return [
        {"digest": digest, "record_id": id}
        for id, joined in connection.execute(query)
        for digest in split_digests(joined)
    ]
