"""Sending the demo's flights and labels to Kafka, as a model server would."""

import csv
import heapq
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

import msgspec
from kafka import KafkaProducer

from skewlight.consumer.publisher import Publisher
from skewlight.consumer.sources.kafka_settings import parse_settings
from skewlight.demo.folder import EVENTS_FILE, FED_MARKER, LABELS_FILE, MODEL_NAME
from skewlight.schema.clock import SYSTEM_CLOCK, Clock
from skewlight.schema.errors import SkewlightError

#: Room for all the flights, so that none is dropped while Kafka starts.
_BUFFERED_EVENTS = 1_000_000
_EVENTS_PER_PAUSE = 50
_CLOSING_SECONDS = 120


def was_fed(folder: Path) -> bool:
    return (folder / FED_MARKER).exists()


def open_publisher(address: str, kafka_settings: Sequence[str]) -> Publisher:
    settings = parse_settings(kafka_settings, KafkaProducer.DEFAULT_CONFIG)
    return Publisher(address, model=MODEL_NAME, buffer=_BUFFERED_EVENTS, **settings)


def feed(folder: Path, publisher: Publisher, rate: int, clock: Clock = SYSTEM_CLOCK) -> None:
    """Publish the folder's flights at `rate` a second, and close the publisher.

    Each label is sent among the flights, at the time of its arrival.
    """
    with (
        (folder / EVENTS_FILE).open("rb") as events,
        (folder / LABELS_FILE).open(newline="") as labels,
    ):
        began = clock.monotonic()
        sent_flights = 0
        streams = map(msgspec.json.decode, events), csv.DictReader(labels)
        for message in heapq.merge(*streams, key=itemgetter("time")):
            if "label" in message:
                publisher.label(**message)
                continue
            publisher.publish(**message)
            sent_flights += 1
            if sent_flights % _EVENTS_PER_PAUSE == 0:
                clock.sleep(max(began + sent_flights / rate - clock.monotonic(), 0))
    if lost := publisher.close(_CLOSING_SECONDS):
        raise SkewlightError(f"{lost:,} flights and labels did not reach Kafka.")
    (folder / FED_MARKER).touch()
