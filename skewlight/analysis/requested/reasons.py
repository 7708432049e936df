"""A decision's main reasons, in words for the person it was about.

They follow from the record and its model's description alone, so they never change.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypedDict

from skewlight.drawing.formats import moment, shown
from skewlight.schema.features import category_key
from skewlight.schema.times import parse_time

#: Lenders in the United States are told that more than four reasons do not help an applicant.
_MOST_REASONS = 4
#: A smaller share of all attributions is within their error.
_SMALLEST_SHARE = 0.01
#: A value is far from a typical one if it is this many times larger or smaller.
_FAR_FACTOR = 3
#: Smaller whole numbers may be years, which are written without a separator.
_SMALLEST_SEPARATED_NUMBER = 10_000
_MOST_NAMED_PARTS = 3
_LONGEST_VALUE_CHARACTERS = 80


class Reason(TypedDict):
    feature: str
    #: A name for the reason that programs can rely on.
    code: str
    text: str


def reasons_for(
    record: Mapping[str, Any],
    description: Mapping[str, Any],
    display_name: Callable[[str], str] = str,
) -> list[Reason]:
    """The features that argue for the decision that was made, the strongest first.

    `record` is as `audit export` shows it. The list is empty if no feature argues for the decision,
    which then is the baseline's too.
    """
    direction = _direction(record)
    attributions = record.get("totals") or record["attributions"]
    least = _SMALLEST_SHARE * sum(map(abs, attributions.values()))
    ranked = sorted(attributions, key=lambda name: -direction * attributions[name])
    supporting = [name for name in ranked if direction * attributions[name] > 0]
    notable = [name for name in supporting if abs(attributions[name]) >= least] or supporting[:1]
    wording = _Wording(record, description, display_name, direction)
    return [
        Reason(feature=name, code=name, text=wording.sentence(name))
        for name in notable[:_MOST_REASONS]
    ]


def _direction(record: Mapping[str, Any]) -> int:
    """The sign of the attributions that argue for the decision, or for a regression's value."""
    if record["decision"] is None:
        return 1 if record["output"] >= record["baseline_output"] else -1
    return 1 if record["decision"] == record["class"] else -1


class _Wording:
    def __init__(
        self,
        record: Mapping[str, Any],
        description: Mapping[str, Any],
        display_name: Callable[[str], str],
        direction: int,
    ):
        self._record = record
        self._values = record["features"]
        self._features = description["features"]
        self._groups = description["groups"]
        baseline = record["baseline"]
        self._baselines = baseline if isinstance(baseline, list) else [baseline]
        self._display_name = display_name
        self._direction = direction

    def sentence(self, name: str) -> str:
        subject = f"The {self._in_words(name)}"
        if name in self._groups:
            return self._about_group(subject, self._groups[name])
        feature = self._features[name]
        if feature["kind"] == "text":
            return self._about_text(subject, name)
        value = self._values.get(name)
        is_in_a_list = value is None and any(isinstance(one, list) for one in self._values.values())
        if feature["kind"] == "image" or is_in_a_list or isinstance(value, list | dict):
            return f"{subject} points to this outcome."
        if value is None or value == "":
            return f"{subject} is missing."
        others = [
            row[name] for row in self._baselines if isinstance(row.get(name), str | int | float)
        ]
        if others and feature["kind"] == "numeric":
            with suppress(ValueError):
                compare = _compare_times if feature.get("time") else _compare_numbers
                return compare(subject, value, statistics.median(map(float, others)))
        typical = statistics.mode(others) if others else None
        if typical is None or category_key(typical) == category_key(value):
            return f"{subject} is {_short(value)}."
        return f"{subject} is {_short(value)}, and not the typical {_short(typical)}."

    def _in_words(self, name: str) -> str:
        return self._display_name(name).replace("_", " ")

    def _about_group(self, subject: str, members: Sequence[str]) -> str:
        unusual = [
            f"{self._in_words(member)} is {_short(self._values[member])}"
            for member in members
            if member in self._values and self._values[member] != self._baselines[0].get(member)
        ]
        details = ", ".join(unusual[:_MOST_NAMED_PARTS])
        return f"{subject} is not typical: {details}." if details else f"{subject} is not typical."

    def _about_text(self, subject: str, name: str) -> str:
        tokens = (self._record.get("tokens") or {}).get(name, [])
        ranked = sorted(tokens, key=lambda token: -self._direction * token["attribution"])
        words = dict.fromkeys(
            f"\u201c{_short(token['token'])}\u201d"
            for token in ranked
            if self._direction * token["attribution"] > 0
        )
        if not words:
            return f"{subject} points to this outcome."
        return f"{subject} contains {', '.join(list(words)[:_MOST_NAMED_PARTS])}."


def _compare_numbers(subject: str, value: Any, typical: float) -> str:
    """Say how a number differs from the typical one.

    >>> _compare_numbers("The amount", 9683.75, 144.81)
    'The amount, 9,683.75, is far above the typical 144.81.'
    """
    number = float(value)
    if isinstance(value, bool):
        return f"{subject} is {_short(value)}."
    if _number_text(number) == _number_text(typical):
        return f"{subject} is {_number_text(number)}."
    # A ratio says nothing where the typical value is near zero, as that of a z-score is.
    is_far = typical >= 1 and not typical / _FAR_FACTOR < number < typical * _FAR_FACTOR
    relation = ("far " if is_far else "") + ("above" if number > typical else "below")
    return f"{subject}, {_number_text(number)}, is {relation} the typical {_number_text(typical)}."


def _compare_times(subject: str, value: Any, typical: float) -> str:
    seconds = parse_time(value)
    given, usual = (moment(time).removesuffix(" 00:00") for time in (seconds, typical))
    relation = "later" if seconds > typical else "earlier"
    return f"{subject}, {given}, is {relation} than the typical {usual}."


def _number_text(number: float) -> str:
    """Write a number for a reader who is no engineer.

    >>> [_number_text(number) for number in (2013, 52000, 1234567.891, -0.012345, 1.5)]
    ['2013', '52,000', '1,234,567.89', '-0.0123', '1.5']
    """
    if number % 1 == 0 and abs(number) < _SMALLEST_SEPARATED_NUMBER:
        return str(int(number))
    if abs(number) < 1:
        return f"{number:.3g}"
    return f"{number:,.2f}".rstrip("0").rstrip(".")


def _short(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return shown(value)[:_LONGEST_VALUE_CHARACTERS]
