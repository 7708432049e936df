"""Keeping the values of protected columns from everyone but admins.

A column that any version of a model has as `--protected` is hidden in all of that model's versions.
A protected feature's attribution is hidden too, because it would give the value away.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from skewlight.audit.export import KnownModel
from skewlight.tables.reading import loose_name

#: The kind of the alert about a ratio of decision rates.
FAIRNESS = "fairness"
#: In an answer, these keys hold values by column or by player, or a list of such rows.
_KEYS_BY_NAME = (
    "features",
    "context",
    "differences",
    "baseline",
    "attributions",
    "totals",
    "error_by_attribution",
)
#: These keys hold a list of names, or of objects that are each about some features.
_LISTS_ABOUT_FEATURES = ("reasons", "further_reasons", "changes", "substituted")
#: What an alert about a protected column may say of its details.
_SAFE_DETAILS = ("changed_decisions", "column", "ratio", "limit")


@dataclass(frozen=True)
class Protection:
    """What is hidden of one model. The default hides nothing."""

    columns: frozenset[str] = frozenset()
    #: The protected features, and the groups of features that have one.
    players: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.columns)

    @staticmethod
    def of(models: Iterable[KnownModel], name: str | None) -> "Protection":
        """The protection of the model with this name, or without a name, of all models together."""
        descriptions = [model.description for model in models if not name or model.name == name]
        columns = {name for one in descriptions for name in one.get("protected", ())}
        players = {
            player
            for description in descriptions
            for player in description["players"]
            if columns & {player, *description["groups"].get(player, ())}
        }
        return Protection(frozenset(columns), frozenset(players))

    def covers(self, name: str) -> bool:
        """Whether a column or a player is protected. Letter case and spacing do not count.

        >>> Protection(frozenset(["age_band"])).covers("Age band")
        True
        """
        return loose_name(name) in self._loose_names

    @cached_property
    def _loose_names(self) -> frozenset[str]:
        return frozenset(map(loose_name, self.columns | self.players))

    def hide(self, answer: Any) -> Any:
        """Copy a record, or a JSON document that has records, without what is protected.

        A hidden attribution is added to `baseline_output`, so that the others still add up.

        >>> protection = Protection(frozenset(["sex"]), frozenset(["sex"]))
        >>> protection.hide({"attributions": {"sex": 1, "age": 2}, "baseline_output": 4})
        {'attributions': {'age': 2}, 'baseline_output': 5}
        """
        if not (self and isinstance(answer, dict | list)):
            return answer
        if isinstance(answer, list):
            return [self.hide(element) for element in answer]
        hidden = {key: self._hide_under(key, value) for key, value in answer.items()}
        if further := (hidden.get("statement") or {}).get("further_reasons"):
            # A gap among the reasons would show that a protected value is not the baseline's.
            hidden["reasons"] = (hidden["reasons"] + further)[: len(answer["reasons"])]
            hidden["statement"]["further_reasons"] = []
        if isinstance(answer.get("baseline_output"), int | float):
            totals = answer.get("totals") or answer.get("attributions") or {}
            hidden["baseline_output"] += sum(totals.get(player, 0) for player in self.players)
        return hidden

    def _hide_under(self, key: str, value: Any) -> Any:
        if key in _KEYS_BY_NAME:
            return self._without_protected(value)
        if key in _LISTS_ABOUT_FEATURES and isinstance(value, list):
            return [one for one in value if not any(map(self.covers, _features_of(one)))]
        return self.hide(value)

    def _without_protected(self, values: Any) -> Any:
        if isinstance(values, list):
            return list(map(self._without_protected, values))
        if not isinstance(values, dict):
            return values
        visible = (name for name in values if not self.covers(name))
        return {name: self._without_protected(values[name]) for name in visible}

    def hide_in_model(self, model: KnownModel) -> KnownModel:
        """The version as a reviewer may know it: without those features' choices and baselines."""
        if not self:
            return model
        features = model.description["features"]
        visible = {
            "features": {name: features[name] for name in features if name not in self.columns},
            "baseline": self._without_protected(model.description["baseline"]),
            "protected": sorted(self.columns),
        }
        return model._replace(description=model.description | visible)

    def is_named_in(self, document: Any) -> bool:
        """Whether the name of a protected column occurs as a word in a JSON document."""
        if not self:
            return False
        names = (re.escape(name).replace("_", "[_ ]") for name in self.columns | self.players)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(names)})(?!\w)", re.IGNORECASE)
        return any(map(pattern.search, _texts(document)))

    def hide_in_alert(self, alert: dict[str, Any]) -> dict[str, Any]:
        """An alert that involves a protected column says only that, and is marked `protected`.

        Its words, charts and examples could each tell which records have which value.
        """
        visible = dict(alert)
        if "related" in alert:
            visible["related"] = [one for one in alert["related"] if not self.is_named_in(one)]
        subject = [alert.get(key) for key in ("feature", "scope", "summary", "details", "evidence")]
        if not self.is_named_in(subject):
            return visible
        details = {
            key: value for key, value in alert.get("details", {}).items() if key in _SAFE_DETAILS
        }
        summary = "This alert involves a protected column. Only admins can see its details."
        if alert["kind"] == FAIRNESS and details:
            summary = (
                f"The ratio of two groups' decision rates by {details['column']} is "
                f"{details['ratio']:.2f}, below the limit of {details['limit']:g}. Only admins can "
                "see the groups."
            )
        blanks = {"summary": summary, "details": details, "scope": None, "evidence": None}
        return visible | {key: blanks[key] for key in blanks if key in alert} | {"protected": True}


def _features_of(item: Any) -> list[str]:
    return item.get("features") or [item.get("feature", "")] if isinstance(item, dict) else [item]


def _texts(document: Any) -> Iterator[str]:
    """Yield every string of a JSON document, its keys included."""
    if isinstance(document, str):
        yield document
    elif isinstance(document, dict):
        yield from _texts([*document, *document.values()])
    elif isinstance(document, list | tuple):
        for element in document:
            yield from _texts(element)
