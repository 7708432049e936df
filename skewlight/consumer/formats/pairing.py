"""Joins requests and responses that arrive in separate messages.

A half whose partner has not come yet waits in the database. Pairing therefore works across
partitions, consumers and restarts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from skewlight.consumer.formats.exchanges import Exchange
from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.store import halves, streams
from skewlight.store.database import Transaction, clock_of
from skewlight.store.rejects import Reject

_decode = msgspec.json.Decoder(Exchange).decode
#: Bounds the size of the transaction that sets overdue halves aside.
_EXPIRED_AT_ONCE = 5_000


@dataclass(frozen=True)
class Half:
    """A request or a response without its partner, and where it was read."""

    exchange: Exchange
    #: The exchange as JSON.
    encoded: bytes
    stream: int
    position: int
    arrival: float


def pair(connection: Transaction, arrived: Sequence[Half]) -> dict[int, Exchange | Refused]:
    """Pair the halves with each other, or with those that wait. Store the rest to wait.

    Returns each complete exchange under the index of the half that completed it.
    """
    complete: dict[int, Exchange | Refused] = {}
    unpaired_indexes: dict[str, int] = {}
    for index, half in enumerate(arrived):
        exchange = half.exchange
        key = exchange.key
        earlier = arrived[unpaired_indexes[key]].exchange if key in unpaired_indexes else None
        # A second request, or a second response, with the same key is a repeat and is dropped.
        if earlier and (earlier.request is None) != (exchange.request is None):
            complete[index] = exchange.joined(earlier)
            del unpaired_indexes[key]
        else:
            unpaired_indexes.setdefault(key, index)
    if not unpaired_indexes:
        return complete
    unpaired = [_as_waiting(key, arrived[index]) for key, index in unpaired_indexes.items()]
    for key, request, response in halves.add_and_take_pairs(connection, unpaired):
        index = unpaired_indexes[key]
        try:
            complete[index] = _decode(request).joined(_decode(response))
        except (msgspec.DecodeError, RecursionError) as error:
            complete[index] = as_refusal(error)
    return complete


def _as_waiting(key: str, half: Half) -> halves.WaitingHalf:
    is_request = half.exchange.request is not None
    request = half.encoded if is_request else None
    response = None if is_request else half.encoded
    return halves.WaitingHalf(key, request, response, half.stream, half.position, half.arrival)


def expire(connection: Transaction, timeout: float, model_id: int | None) -> list[Reject]:
    """Remove the halves whose partner is overdue, and return them as rejects.

    Age is measured against the slowest active stream: a partner may only be waiting to be read.
    """
    read_up_to = streams.slowest_active_arrival(connection)
    if read_up_to is None:
        read_up_to = clock_of(connection).now()
    return [
        Reject(
            model_id,
            half.stream_id,
            half.position,
            half.request or half.response or b"",
            f"No {'response' if half.request else 'request'} came within {timeout:g} seconds.",
        )
        for half in halves.take_older(connection, read_up_to - timeout, _EXPIRED_AT_ONCE)
    ]
