"""The words in which a bundle gives reasons: those of `register --reasons`, or else plain English.

These classes are stored in a bundle's manifest, so their fields are part of the stored format.
"""

import re
from dataclasses import dataclass, field

#: Every sentence that Skewlight writes for the person concerned. A user may replace each one, and
#: may use the placeholders that it has here.
PHRASES = {
    "above": "The {name}, {value}, is above the typical {typical}.",
    "far_above": "The {name}, {value}, is far above the typical {typical}.",
    "below": "The {name}, {value}, is below the typical {typical}.",
    "far_below": "The {name}, {value}, is far below the typical {typical}.",
    "later": "The {name}, {value}, is later than the typical {typical}.",
    "earlier": "The {name}, {value}, is earlier than the typical {typical}.",
    "differs": "The {name} is {value}, and not the typical {typical}.",
    "answer": "The answer to \u201c{name}\u201d is {value}, and typically it is {typical}.",
    "value": "The {name} is {value}.",
    "group": "The {name} is not typical: {value}, against {typical}.",
    "missing": "The {name} is missing.",
    "contains": "The {name} contains {value}.",
    "other": "The {name} points to this outcome.",
    "yes": "yes",
    "no": "no",
    "no_value": "not given",
    "other_category": "another",
    "title": "Notice of a decision",
    "reference": "Reference",
    "date": "Date",
    "decision": "Decision",
    "prediction": "Result",
    "reasons": "The principal reasons",
    "comparison": (
        "We compared your case with a typical one that gets the decision \u201c{decision}\u201d. "
        "The strongest reason is first."
    ),
    "plain_comparison": "We compared your case with a typical one. The strongest reason is first.",
    "unsure": "Some of these reasons are about equally strong, so their order is not certain.",
    "no_reasons": "No single fact of your case stands out as a reason.",
    "change": "What would have led to another decision",
    "change_result": "With these values, and all else the same, the outcome would have been "
    "\u201c{decision}\u201d. This is an example, and no promise.",
    "change_item": "Item",
    "change_before": "In your case",
    "change_after": "Changed to",
    "no_change": "We found no small change that would have led to another decision.",
    "closing": "",
}
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
#: In `ReasonWording.texts`, this stands for every decision.
ANY_DECISION = ""


@dataclass(frozen=True)
class FeatureWording:
    name: str = ""
    #: It follows the number, unless it has the placeholder `{value}`.
    unit: str = ""
    #: The names of categories or codes, by `category_key`.
    values: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ReasonWording:
    #: The players whose attributions are summed for this reason.
    features: tuple[str, ...]
    #: By `text`, `above` or `below`, and then by the class that was decided.
    texts: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Wording:
    language: str = "en"
    thousands_separator: str = ","
    decimal_mark: str = "."
    #: What people call each class, by its name in `Output.classes`.
    classes: dict[str, str] = field(default_factory=dict)
    features: dict[str, FeatureWording] = field(default_factory=dict)
    #: By code.
    reasons: dict[str, ReasonWording] = field(default_factory=dict)
    phrases: dict[str, str] = field(default_factory=dict)

    def phrase(self, key: str, /, **values: str) -> str:
        return fill(self.phrases.get(key, PHRASES[key]), **values)


def fill(template: str, /, **values: str) -> str:
    """Replace the placeholders. Braces in a value stay as they are.

    >>> fill("{name} is {value}.", name="{value}", value="7")
    '{value} is 7.'
    """
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)
