"""The client with which a model server publishes its predictions to Kafka.

This module runs inside the user's server, so it must import nothing heavy.
"""

import logging
import queue
import threading
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from skewlight.consumer.sources.kafka_settings import parse_address
from skewlight.schema.clock import SYSTEM_CLOCK, Clock

log = logging.getLogger(__name__)

#: The most events that the producer may hold unconfirmed. It bounds the producer's memory.
_MOST_IN_FLIGHT = 10_000


def _to_json_value(value: Any) -> Any:
    """Convert a value of numpy or pandas, without importing either library."""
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
        model_fields = {"model": model, "version": version}
        self._model_fields = {name: value for name, value in model_fields.items() if value}
        self._encode = msgspec.json.Encoder(enc_hook=_to_json_value).encode
        #: The key and the value of each message that the thread has yet to send.
        self._waiting: queue.Queue[tuple[bytes, bytes]] = queue.Queue(buffer)
        self._closing = threading.Event()
        self._counter_lock = threading.Lock()
        self._in_flight_slots = threading.Semaphore(min(buffer, _MOST_IN_FLIGHT))
        self._offered = 0
        self.delivered = 0
        self.dropped = 0
        self._thread = threading.Thread(target=self._run, name="skewlight-publisher", daemon=True)
        self._thread.start()

    def publish(
        self, id: str | int, features: Mapping[str, Any], prediction: Any = None, **more: Any
    ) -> bool:
        """Queue one prediction for sending. Returns False if it was dropped.

        `more` may hold time, decision, context and index. A classifier that gives no probability
        passes only `decision`.
        """
        event = {
            "id": id,
            "time": self._clock.now(),
            "features": dict(features),
            "prediction": prediction,
        }
        return self._offer(event | self._model_fields | more)

    def label(self, id: str | int, label: Any, **more: Any) -> bool:
        """Queue the true outcome of the prediction `id`. Returns False if it was dropped."""
        return self._offer({"id": id, "label": label} | self._model_fields | more)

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
        with self._counter_lock:
            self._offered += 1
        try:
            self._waiting.put_nowait(message)
        except queue.Full:
            self._drop("the buffer is full")
            return False
        return True

    def _drop(self, cause: object) -> None:
        with self._counter_lock:
            self.dropped += 1
            # Log only at powers of two, so that a long outage does not flood the server's log.
            if self.dropped.bit_count() == 1:
                log.error(
                    "Skewlight has dropped %d events, the last because %s.", self.dropped, cause
                )

    def _on_send_finished(self, outcome: Any) -> None:
        self._in_flight_slots.release()
        if isinstance(outcome, Exception):
            self._drop(repr(outcome))
        else:
            with self._counter_lock:
                self.delivered += 1

    def _run(self) -> None:
        """The background thread: send until the publisher is closed and nothing waits."""
        from kafka import KafkaProducer
        from kafka.errors import KafkaError

        producer = None
        # A message stays here until the producer has taken it, so that it can be tried again.
        message = None
        while message or not (self._closing.is_set() and self._waiting.empty()):
            try:
                message = message or self._waiting.get(timeout=0.1)
                producer = producer or KafkaProducer(**self._settings)
                key, value = message
                future = producer.send(self._topic, value, key)
                future.add_both(self._on_send_finished)
                message = None
                self._in_flight_slots.acquire()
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
