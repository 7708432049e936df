"""Putting a row's values and a reason into words, in the bundle's wording."""

import statistics
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from skewlight.bundle.wording import ANY_DECISION, FeatureWording, Wording, fill
from skewlight.drawing.formats import moment, rounded, shown
from skewlight.schema.features import Schema, category_key
from skewlight.schema.times import parse_time

#: A value is far from a typical one if it is this many times larger or smaller.
_FAR_FACTOR = 3
#: Smaller whole numbers may be years, which are written without a separator.
_SMALLEST_SEPARATED_NUMBER = 10_000
_DAY_SECONDS = 86_400
_MOST_NAMED_PARTS = 3
_LONGEST_VALUE_CHARACTERS = 80
_NO_WORDING = FeatureWording()

Row = Mapping[str, Any]


class Writer:
    """Writes about one model's features. The wording's names come before `display_names`."""

    def __init__(self, schema: Schema, wording: Wording, display_names: Mapping[str, str]):
        self.wording = wording
        self._features = {feature.name: feature for feature in schema.features}
        self._groups = dict(schema.groups)
        self._display_names = display_names

    def name(self, feature: str) -> str:
        given = self.wording.features.get(feature, _NO_WORDING).name
        return given or self._display_names.get(feature) or feature.replace("_", " ")

    def class_name(self, name: str) -> str:
        plain = self.wording.phrase("yes" if name == "True" else "no")
        return self.wording.classes.get(name, plain if name in ("True", "False") else name)

    def number(self, number: float, may_be_year: bool = True) -> str:
        """Write every digit of a number.

        >>> writer = Writer(Schema(()), Wording(), {})
        >>> [writer.number(number) for number in (2013, 52000, 12345678.9, -0.012345)]
        ['2013', '52,000', '12,345,678.9', '-0.012345']
        """
        digits, _, decimals = shown(abs(number)).partition(".")
        is_like_year = may_be_year and not decimals and abs(number) < _SMALLEST_SEPARATED_NUMBER
        if digits.isdigit() and not is_like_year:
            digits = f"{int(digits):,}".replace(",", self.wording.thousands_separator)
        sign = "-" if number < 0 else ""
        return sign + digits + (self.wording.decimal_mark + decimals if decimals else "")

    def value(self, name: str, value: Any, is_answer: bool = False) -> str:
        """A feature's value with its unit, or the name of its category."""
        given = self.wording.features.get(name, _NO_WORDING)
        feature = self._features.get(name)
        if value is None or value == "":
            return self.wording.phrase("no_value")
        key = category_key(value)
        if key in given.values:
            return given.values[key]
        if key in ("0", "1") and (is_answer or self._is_answer(name, value)):
            return self.wording.phrase("yes" if key == "1" else "no")
        if feature and feature.is_time:
            return moment(parse_time(value)).removesuffix(" 00:00")
        text = shown(value)[:_LONGEST_VALUE_CHARACTERS]
        if feature and feature.kind == "numeric":
            with suppress(ValueError, TypeError):
                number = value if isinstance(value, int) else float(value)
                text = self.number(number, may_be_year=not given.unit)
        is_money = any(unicodedata.category(character) == "Sc" for character in given.unit)
        if is_money and text[-2:-1] == self.wording.decimal_mark:
            text += "0"
        if "{value}" in given.unit:
            return fill(given.unit, value=text)
        return f"{text} {given.unit}".rstrip()

    def _is_answer(self, name: str, value: Any) -> bool:
        feature = self._features.get(name)
        is_boolean = feature is not None and feature.storage == "boolean"
        return is_boolean or str(value).lower() in ("true", "false")

    def reason(
        self, code: str, decision: str, player: str, row: Row, baselines: Sequence[Row]
    ) -> str:
        """The sentence for a reason, whose strongest player is `player`."""
        phrase, values = self._compare(player, row, baselines)
        given = self.wording.reasons.get(code)
        side = {"later": "above", "earlier": "below"}.get(phrase, phrase.removeprefix("far_"))
        for kind in side, "text":
            texts = given.texts.get(kind, {}) if given else {}
            if text := texts.get(decision) or texts.get(ANY_DECISION):
                return fill(text, **{"value": "", "typical": ""} | values)
        return self.wording.phrase(phrase, **values)

    def _compare(self, name: str, row: Row, baselines: Sequence[Row]) -> tuple[str, dict[str, str]]:
        """Return the phrase that fits, and the values of its placeholders."""
        if name in self._groups:
            return self._compare_group(name, row, baselines[0])
        feature = self._features[name]
        value = row.get(name)
        values = {"name": self.name(name)}
        if feature.is_media:
            # In place of a text, the row has the tokens that argue for the decision.
            tokens = value[:_MOST_NAMED_PARTS] if isinstance(value, list) else []
            quotes = ", ".join(f"\u201c{token}\u201d" for token in tokens)
            return "contains" if tokens else "other", values | {"value": quotes}
        cells = (baseline.get(name) for baseline in baselines)
        others = [cell for cell in cells if isinstance(cell, str | int | float)]
        is_answer = self._is_answer(name, value)
        values["value"] = self.value(name, value)
        if not others:
            return "missing" if value is None else "value", values
        has_names = bool(self.wording.features.get(name, _NO_WORDING).values)
        is_quantity = feature.kind == "numeric" and not (is_answer or has_names)
        typical: Any
        if not is_quantity:
            typical = Counter(others).most_common(1)[0][0]
        elif feature.is_time:
            typical = statistics.median(map(parse_time, others))
            if value is None or parse_time(value) % _DAY_SECONDS == 0:
                typical -= typical % _DAY_SECONDS
        else:
            typical = _short_typical(statistics.median(map(float, others)), value)
        values["typical"] = self.value(name, typical, is_answer)
        if value is None or value == "":
            return "missing", values
        if values["typical"] == values["value"]:
            return "value", values
        if not is_quantity:
            return "answer" if is_answer else "differs", values
        if feature.is_time:
            return "later" if parse_time(value) > typical else "earlier", values
        return _relation(float(value), typical), values

    def _compare_group(self, name: str, row: Row, baseline: Row) -> tuple[str, dict[str, str]]:
        members = self._groups[name]
        values = {"name": self.name(name)}
        cells = [[one.get(member) for member in members] for one in (row, baseline)]
        if all(_is_one_hot(side) for side in cells):
            value, typical = (self._category(name, members, side) for side in cells)
            return "differs", values | {"value": value, "typical": typical}
        unusual = [member for member in members if row.get(member) != baseline.get(member)]
        for key, side in ("value", row), ("typical", baseline):
            values[key] = ", ".join(
                f"{self.name(member)}: {self.value(member, side.get(member))}"
                for member in unusual[:_MOST_NAMED_PARTS]
            )
        return "group" if unusual else "other", values

    def _category(self, group: str, members: Sequence[str], cells: Sequence[Any]) -> str:
        if 1 not in cells:
            return self.wording.phrase("other_category")
        return self.value(group, members[cells.index(1)].removeprefix(group).lstrip("_="))


def _is_one_hot(cells: Sequence[Any]) -> bool:
    return len(cells) > 1 and all(cell in (0, 1) for cell in cells) and sum(cells) <= 1


def _short_typical(typical: float, value: Any) -> float:
    """A median has many digits. Two decimals or three digits do, unless that blurs the contrast."""
    short = round(typical, 2) if abs(typical) >= 1 else float(rounded(typical, 3))
    if value is None or value == "":
        return short
    return short if (float(value) - short) * (float(value) - typical) > 0 else typical


def _relation(number: float, typical: float) -> str:
    # A ratio says nothing where the typical value is near zero, as that of a z-score is.
    is_far = typical >= 1 and not typical / _FAR_FACTOR < number < typical * _FAR_FACTOR
    return ("far_" if is_far else "") + ("above" if number > typical else "below")
