"""kafka://HOST:PORT/TOPIC addresses, and KEY=VALUE settings for kafka-python."""

import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from skewlight.schema.base import SkewlightError

_TEXT_SETTINGS = ("_id", "password", "username", "file", "name", "rack")


def parse_address(address: str) -> tuple[list[str], list[str]]:
    """Brokers and topics. Either may be a list with commas."""
    brokers, _, topics = address.removeprefix("kafka://").partition("/")
    if not address.startswith("kafka://") or not brokers or not topics or "@" in brokers:
        raise SkewlightError(
            "A Kafka address is kafka://HOST:PORT/TOPIC. Give credentials with --kafka."
        )
    return brokers.split(","), topics.split(",")


def parse_settings(pairs: Iterable[str], known: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may have dots, as in Java. Messages never repeat a value: it may be secret."""
    settings: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        key = key.strip().lower().replace(".", "_")
        if not equals:
            raise SkewlightError("--kafka takes KEY=VALUE.")
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            raise SkewlightError(
                f"{key!r} is not a kafka-python setting." + (f" Is it {close[0]}?" if close else "")
            )
        try:
            settings[key] = _typed(key, text, known[key])
        except (ValueError, ImportError, AttributeError, KeyError):
            raise SkewlightError(
                f"The value of the Kafka setting {key} is not of the right kind."
            ) from None
    return settings


def _typed(key: str, text: str, default: Any) -> Any:
    if key == "api_version":
        return tuple(map(int, text.strip("()").replace(",", ".").split(".")))
    if key == "partition_assignment_strategy":
        return [pkgutil.resolve_name(name) for name in text.split(",")]
    if key == "sasl_oauth_token_provider":
        return pkgutil.resolve_name(text)()
    if key in ("security_protocol", "sasl_mechanism"):
        return text.upper()
    if isinstance(default, bool):
        return {"true": True, "false": False}[text.lower()]
    if isinstance(default, str) or key.endswith(_TEXT_SETTINGS):
        return text
    return int(text) if isinstance(default, int | float) or text.isdecimal() else text
