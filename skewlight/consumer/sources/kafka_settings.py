"""Parses kafka://HOST:PORT/TOPIC addresses, and KEY=VALUE settings for kafka-python.

The publisher imports this module, so it must import nothing heavy.
"""

import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from skewlight.schema.errors import SkewlightError

#: A setting whose name ends in one of these stays a text, even if its value is all digits.
_TEXT_SETTING_SUFFIXES = ("_id", "password", "username", "file", "name", "rack")


def parse_address(address: str) -> tuple[list[str], list[str]]:
    """The brokers and the topics in an address. Each may be a list, separated by commas."""
    brokers, _, topics = address.removeprefix("kafka://").partition("/")
    if not address.startswith("kafka://") or not brokers or not topics or "@" in brokers:
        raise SkewlightError(
            "A Kafka address is kafka://HOST:PORT/TOPIC. Give credentials with --kafka."
        )
    return brokers.split(","), topics.split(",")


def parse_settings(pairs: Iterable[str], known: Mapping[str, Any]) -> dict[str, Any]:
    """Convert KEY=VALUE pairs. `known` maps each valid setting to its default value.

    Keys may have dots, as in Kafka's Java client. No error shows a value: it may be secret.
    """
    settings: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        key = key.strip().lower().replace(".", "_")
        if not equals:
            raise SkewlightError("--kafka takes KEY=VALUE.")
        if key not in known:
            similar_keys = difflib.get_close_matches(key, known, 1)
            raise SkewlightError(
                f"{key!r} is not a kafka-python setting."
                + (f" Is it {similar_keys[0]}?" if similar_keys else "")
            )
        try:
            settings[key] = _convert(key, text, known[key])
        except (ValueError, ImportError, AttributeError, KeyError):
            raise SkewlightError(
                f"The value of the Kafka setting {key} is not of the right kind."
            ) from None
    return settings


def _convert(key: str, text: str, default: Any) -> Any:
    """Convert a setting's text to the type that kafka-python expects."""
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
    if isinstance(default, str) or key.endswith(_TEXT_SETTING_SUFFIXES):
        return text
    return int(text) if isinstance(default, int | float) or text.isdecimal() else text
