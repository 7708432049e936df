"""Set-aside messages: storing them in bounded space, and handing them out to be fed again.

A message is kept whole if it may be of use when it is fed again. Two things are cut: a large
message that can never be taken, and the excess of a flood of repetitive messages, which is what a
small compressed file can unpack to. Real events do not compress nearly as well, so any number of
them is kept.
"""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.schema.text import storable
from skewlight.store.database import Transaction, clock_of
from skewlight.store.sql import among, insert_all
from skewlight.store.tables import rejects
from skewlight.store.tombstones import ids_in

#: Messages up to this size are never cut for their size alone.
_SMALL_MESSAGE_BYTES = 1 << 14
_SMALL_EVENT_BYTES = 512
_KEPT_BYTES = 1 << 10
#: What a row takes apart from its payload and reason.
_ROW_BYTES = 50
#: Rows that take this many times their compressed size are a flood. Real events reach about 10.
_FLOOD_RATIO = 100
#: How much of a flood is kept whole, for each stream and day.
_FLOOD_ALLOWANCE_BYTES = 4 << 20
_MOST_REASONS = 10
_DAY_SECONDS = 86_400
_REMARK = " The message was cut, and cannot be fed again."
_LONGEST_REASON = 500

#: A row of the table, by column.
_Row = dict[str, Any]


class Reject(NamedTuple):
    """A message that is to be set aside."""

    #: None where the message names no known model.
    model_id: int | None
    stream_id: int
    position: int
    payload: bytes
    reason: str


class StoredReject(NamedTuple):
    id: int
    payload: bytes
    rejected_at: float


def store_whole(connection: Transaction, reject: Reject) -> None:
    connection.execute(rejects.insert(), _as_row(reject, clock_of(connection).now()))


def store_within_bounds(connection: Transaction, refused: Sequence[Reject]) -> None:
    """Store rejects. One row may stand for several, and its `messages` says for how many."""
    now = clock_of(connection).now()
    rows = [_as_row(reject, now) for reject in refused]
    by_stream: dict[int, list[_Row]] = defaultdict(list)
    for row in rows:
        whole = row | {"cut": False, "messages": 1}
        by_stream[row["stream_id"]].append(_cut(whole) if _is_hopeless(row) else whole)
    for stream_id, stream_rows in by_stream.items():
        if _is_flood(stream_rows):
            stream_rows = _fit(stream_rows, _allowance_left(connection, stream_id))
        insert_all(connection, rejects, stream_rows)


def newest_id(connection: Transaction) -> int:
    return connection.scalar(sa.select(sa.func.max(rejects.c.id))) or 0


def oldest_whole(
    connection: Transaction, model_ids: Sequence[int], up_to_id: int, most: int
) -> list[StoredReject]:
    """The first rejects of these models or of no model, without those that were cut."""
    is_wanted = rejects.c.model_id.in_(model_ids) | rejects.c.model_id.is_(None)
    query = sa.select(*rejects.c[StoredReject._fields])
    query = query.where(is_wanted, ~rejects.c.cut, rejects.c.id <= up_to_id)
    rows = connection.execute(query.order_by(rejects.c.id).limit(most))
    return [StoredReject(*row) for row in rows]


def withdraw(connection: Transaction, ids: Sequence[int]) -> list[int | None]:
    """Remove rejects, and return the model of each one that was still there."""
    removal = rejects.delete().where(among(connection, rejects.c.id, ids))
    return list(connection.scalars(removal.returning(rejects.c.model_id)))


def withdraw_at(connection: Transaction, stream_id: int, position: int) -> list[int | None]:
    """Remove the rejects of the one message at this position, and return the model of each."""
    removal = rejects.delete().filter_by(stream_id=stream_id, position=position, messages=1)
    return list(connection.scalars(removal.returning(rejects.c.model_id)))


def count_by_reason(connection: Transaction, stream_id: int, since: float) -> Counter[str]:
    """How many of a stream's messages were set aside for each reason."""
    query = (
        sa.select(rejects.c.reason, sa.func.sum(rejects.c.messages))
        .where(rejects.c.stream_id == stream_id, rejects.c.rejected_at >= since)
        .group_by(rejects.c.reason)
        .order_by(rejects.c.reason)
    )
    counts = Counter[str]()
    for reason, messages in connection.execute(query):
        counts[_original_reason(reason)] += messages
    return counts


def _as_row(reject: Reject, now: float) -> _Row:
    reason = storable(reject.reason[:_LONGEST_REASON])
    return reject._asdict() | {"reason": reason, "rejected_at": now}


def _original_reason(reason: str) -> str:
    """Why a message was set aside, without the remark that it was cut."""
    return reason.partition(_REMARK)[0]


def _is_hopeless(row: _Row) -> bool:
    """Whether the message is large, and no other bundle or option would make it an event."""
    if len(row["payload"]) <= _SMALL_MESSAGE_BYTES:
        return False
    text = row["payload"].strip()
    is_object = text.startswith(b"{") and text.endswith(b"}")
    has_schema_id = text.startswith(b"\0")
    return "over the limit" in row["reason"] or not (is_object or has_schema_id)


def _cut(row: _Row, messages: int = 1) -> _Row:
    """Keep the start of the payload, followed by a note that also keeps it from being JSON.

    Erasures and holds find a reject by the ids in its payload, so the note repeats those of the
    whole message. If they are too many for that, nothing of the message is kept.
    """
    payload = row["payload"]
    ids = "".join(f', "id": {json.dumps(id)}' for id in sorted(ids_in(payload)))
    start = payload[:_KEPT_BYTES]
    if len(ids) > _KEPT_BYTES:
        start = b""
        ids = ""
    note = f" [cut from {len(payload):,} bytes{ids}]"
    remark = _REMARK
    if messages > 1:
        remark += f" It stands for {messages:,} repetitive messages."
    return row | {
        "payload": start + note.encode(),
        "reason": _original_reason(row["reason"]) + remark,
        "cut": True,
        "messages": messages,
    }


def _stored_bytes(row: _Row) -> int:
    return len(row["payload"]) + len(row["reason"]) + _ROW_BYTES


def _is_flood(rows: list[_Row]) -> bool:
    compressor = zlib.compressobj()
    compressed_bytes = sum(len(compressor.compress(row["payload"])) for row in rows)
    compressed_bytes += len(compressor.flush())
    return sum(map(_stored_bytes, rows)) > _FLOOD_RATIO * compressed_bytes


def _allowance_left(connection: Transaction, stream_id: int) -> int:
    size = sa.func.length(rejects.c.payload) + sa.func.length(rejects.c.reason) + _ROW_BYTES
    newest = (
        sa.select(size.label("size"), rejects.c.stream_id, rejects.c.rejected_at)
        .order_by(rejects.c.id.desc())
        .limit(_FLOOD_ALLOWANCE_BYTES // _ROW_BYTES)
        .subquery()
    )
    used = sa.select(sa.func.sum(newest.c.size)).where(
        newest.c.stream_id == stream_id,
        newest.c.rejected_at > clock_of(connection).now() - _DAY_SECONDS,
    )
    return _FLOOD_ALLOWANCE_BYTES - int(connection.scalar(used) or 0)


def _fit(rows: list[_Row], allowance: int) -> list[_Row]:
    """Keep rows while the allowance lasts, and then one cut row for each model and reason.

    A message that occurs once and is small and shaped like an event is no part of the flood.
    """
    occurrences = Counter(row["payload"] for row in rows)
    kept = []
    excess: dict[int | None, list[_Row]] = defaultdict(list)
    for row in rows:
        payload = row["payload"]
        allowance -= _stored_bytes(row)
        is_event = (
            occurrences[payload] == 1
            and len(payload) <= _SMALL_EVENT_BYTES
            and b'"features"' in payload
        )
        if allowance >= 0 or is_event:
            kept.append(row)
        else:
            excess[row["model_id"]].append(row)
    for model_rows in excess.values():
        reasons = Counter(row["reason"] for row in model_rows).most_common(_MOST_REASONS)
        messages_by_reason = dict(reasons)
        # A reason may quote a value, so there can be as many reasons as messages.
        messages_by_reason[reasons[0][0]] += len(model_rows) - sum(messages_by_reason.values())
        examples = {row["reason"]: row for row in reversed(model_rows)}
        kept += [_cut(examples[reason], count) for reason, count in messages_by_reason.items()]
    return sorted(kept, key=lambda row: row["position"])
