"""How long each model's data is kept."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from skewlight.schema.errors import SkewlightError, quoted

FOREVER = math.inf


@dataclass(frozen=True)
class RetentionPeriods:
    """Periods are in seconds. A model's period holds for all its versions."""

    #: For the other models, and for what belongs to no model.
    default: float = FOREVER
    by_model: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, float]]) -> "RetentionPeriods":
        """Take pairs of a model's name and a period. An empty name gives the default."""
        by_model = dict(pairs)
        return cls(by_model.pop("", FOREVER), by_model)

    def __bool__(self) -> bool:
        return bool(self.distinct())

    def of(self, model_name: str | None) -> float:
        return self.by_model.get(model_name or "", self.default)

    def longest(self, model_names: Collection[str]) -> float:
        """The period of what may belong to any of these models."""
        return max(map(self.of, model_names), default=self.default)

    def distinct(self) -> list[float]:
        """The periods that end, the shortest first."""
        return sorted({self.default, *self.by_model.values()} - {FOREVER})

    def check_names(self, model_names: Collection[str]) -> None:
        """Refuse a misspelled name, since that model's data would be kept for the wrong time."""
        if model_names and (unknown := set(self.by_model) - set(model_names)):
            raise SkewlightError(
                f"--retention names {quoted(unknown)}, but the database's models are "
                f"{quoted(set(model_names))}."
            )
