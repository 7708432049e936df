"""Kafka settings get their types, and an error never shows a value."""

import pytest
from kafka import KafkaConsumer

import skewlight
from skewlight.consumer.sources.kafka_settings import parse_settings


def test_settings_are_typed_and_never_echoed():
    known = KafkaConsumer.DEFAULT_CONFIG
    pairs = [
        "sasl_plain_password=123",
        "Session.Timeout.MS=9000",
        "check_crcs=False",
        "api_version=2.3",
    ]
    assert list(parse_settings(pairs, known).values()) == ["123", 9000, False, (2, 3)]
    with pytest.raises(
        skewlight.SkewlightError, match=r"^'sasl_password' is not .* \w+_password\?$"
    ):
        parse_settings(["sasl.password=hunter2"], known)
