"""Joining requests and responses that arrive apart, across partitions, consumers and restarts."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from skewlight.consumer.formats.exchanges import Exchange
from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.store import halves, streams
from skewlight.store.database import Transaction, clock_of
from skewlight.store.rejects import Reject

_decode = msgspec.json.Decoder(Exchange).decode
_EXPIRED_AT_ONCE = 5_000


@dataclass(frozen=True)
class Half:
    exchange: Exchange
    #: The exchange as JSON.
    encoded: bytes
    stream: int
    position: int
    arrival: float


def pair(connection: Transaction, arrived: Sequence[Half]) -> dict[int, Exchange | Refused]:
    """The exchanges that these halves complete, by the index of the half that did."""
    complete: dict[int, Exchange | Refused] = {}
    waiting: dict[str, int] = {}
    for index, half in enumerate(arrived):
        key, own = half.exchange.key, half.exchange
        other = arrived[waiting[key]].exchange if key in waiting else None
        if other and (other.request is None) != (own.request is None):
            complete[index] = own.joined(other)
            del waiting[key]
        else:
            waiting.setdefault(key, index)
    if not waiting:
        return complete
    unpaired = [_as_waiting(key, arrived[index]) for key, index in waiting.items()]
    for key, request, response in halves.add_and_take_pairs(connection, unpaired):
        try:
            complete[waiting[key]] = _decode(request).joined(_decode(response))
        except (msgspec.DecodeError, RecursionError) as error:
            complete[waiting[key]] = as_refusal(error)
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
    reached = streams.slowest_active_arrival(connection)
    if reached is None:
        reached = clock_of(connection).now()
    return [
        Reject(
            model_id,
            row.stream_id,
            row.position,
            row.request or row.response or b"",
            f"No {'response' if row.request else 'request'} came within {timeout:g} seconds.",
        )
        for row in halves.take_older(connection, reached - timeout, _EXPIRED_AT_ONCE)
    ]
