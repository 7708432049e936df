"""What a model server calls to publish its predictions."""

import logging
import queue
import threading
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from skewlight.consumer.sources.kafka_settings import parse_address
from skewlight.schema.clock import SYSTEM_CLOCK, Clock

log = logging.getLogger(__name__)


def _plain(value: Any) -> Any:
    """numpy's and pandas' values, as JSON has them."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


class Publisher:
    """Sends events to kafka://HOST:PORT/TOPIC without ever making the caller wait.

    Events wait in memory, up to `buffer` of them, while Kafka is away. Beyond that they are
    counted in `dropped`: the server's answers matter more than their audit. `kafka` takes
    kafka-python's producer settings.
    """

    def __init__(
        self,
        address: str,
        *,
        model: str | None = None,
        version: str | None = None,
        buffer: int = 100_000,
        clock: Clock = SYSTEM_CLOCK,
        **kafka: Any,
    ):
        self._clock = clock
        brokers, topics = parse_address(address)
        self._topic = topics[0]
        self._settings = {"bootstrap_servers": brokers, "linger_ms": 20, "acks": "all"} | kafka
        self._address = {k: v for k, v in {"model": model, "version": version}.items() if v}
        self._encode = msgspec.json.Encoder(enc_hook=_plain).encode
        self._waiting: queue.Queue[tuple[bytes, bytes]] = queue.Queue(buffer)
        self._closing, self._counting = threading.Event(), threading.Lock()
        self._room = threading.Semaphore(min(buffer, 10_000))
        self._offered = self.delivered = self.dropped = 0
        self._thread = threading.Thread(target=self._run, name="skewlight-publisher", daemon=True)
        self._thread.start()

    def publish(
        self, id: str | int, features: Mapping[str, Any], prediction: Any = None, **more: Any
    ) -> bool:
        """`more` may hold time, decision, context and index. False means that it was dropped.

        A classifier that gives no probability passes only `decision`.
        """
        event = {
            "id": id,
            "time": self._clock.now(),
            "features": dict(features),
            "prediction": prediction,
        }
        return self._offer(event | self._address | more)

    def label(self, id: str | int, label: Any, **more: Any) -> bool:
        return self._offer({"id": id, "label": label} | self._address | more)

    def close(self, timeout: float = 10) -> int:
        """Wait for what is unsent. Returns how many events were never delivered."""
        self._closing.set()
        self._thread.join(timeout)
        return self._offered - self.delivered

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _offer(self, event: dict[str, Any]) -> bool:
        message = str(event["id"]).encode(), self._encode(event)
        with self._counting:
            self._offered += 1
        try:
            self._waiting.put_nowait(message)
        except queue.Full:
            self._drop("the buffer is full")
            return False
        return True

    def _drop(self, why: object) -> None:
        with self._counting:
            self.dropped += 1
            if self.dropped.bit_count() == 1:
                log.error(
                    "Skewlight has dropped %d events, the last because %s.", self.dropped, why
                )

    def _settle(self, outcome: Any) -> None:
        self._room.release()
        if isinstance(outcome, Exception):
            self._drop(repr(outcome))
        else:
            with self._counting:
                self.delivered += 1

    def _run(self) -> None:
        from kafka import KafkaProducer
        from kafka.errors import KafkaError

        producer, message = None, None
        while message or not (self._closing.is_set() and self._waiting.empty()):
            try:
                message = message or self._waiting.get(timeout=0.1)
                producer = producer or KafkaProducer(**self._settings)
                future = producer.send(self._topic, message[1], message[0])
                future.add_both(self._settle)
                message = None
                self._room.acquire()
            except queue.Empty:
                continue
            except (KafkaError, OSError) as error:
                if producer and not getattr(error, "retriable", True):
                    self._drop(repr(error))
                    message = None
                else:
                    log.warning("Skewlight cannot reach Kafka, and will try again: %r", error)
                    self._clock.sleep(1)
        if producer:
            producer.close()
