"""What a check reports, and the settings that say what matters."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

from skewlight.schema import defaults
from skewlight.schema.base import SkewlightError, quoted

Severity = Literal["notice", "page"]


class Rank(IntEnum):
    """How near a finding is to a cause. The nearest one heads the alert that groups them."""

    OPERATION = 0
    SYMPTOM = 1
    CLUE = 2
    #: A cause that is not one feature in all the traffic: a slice, or the wrong model.
    PARTIAL = 3
    CAUSE = 4


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    rank: Rank
    summary: str
    feature: str | None = None
    #: "rare", or a slice's name; None for all the traffic.
    scope: str | None = None
    #: A lower bound on the mean change of the output, in its standard deviations.
    effect: float = 0.0
    skew: float | None = None
    #: Whether it is still large enough to keep a page open: half of what it takes to open one.
    holds: bool = True
    #: The block at which it began, give or take `slack`; None if it is not about a window.
    onset: int | None = None
    slack: int = 0
    since: str | None = None
    #: Blocks without this finding after which it counts as gone.
    patience: int = 0
    track: int | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """The same across looks. Skew and drift of one feature are one thing seen in two ways."""
        kind = "skew" if self.kind == "drift" else self.kind
        return f"{kind}:{'' if self.track is None else self.track}:{self.scope or ''}"


#: Each can be set for all features or for one. The last four multiply what the reference gave.
DEFAULTS = {
    "floor": 0.025,
    "flips": 0.11,
    "values": 1.0,
    "missing": 1.0,
    "unseen": 1.0,
    "step": 1.0,
}


@dataclass(frozen=True)
class Policy:
    overrides: dict[tuple[str | None, str], float] = field(default_factory=dict)
    #: Seconds without an event after which a live model's stream counts as silent; 0 for never.
    silent_after: float = defaults.SILENT_AFTER_SECONDS
    max_backlog: int = defaults.MAX_BACKLOG
    #: Seconds until a prediction's label is taken as final; and the label if none came by then.
    maturity: float = defaults.LABEL_MATURITY_SECONDS
    default_label: str | None = None

    def __post_init__(self) -> None:
        if self.default_label is not None and not self.maturity:
            raise SkewlightError(
                "--default-label needs --label-maturity: how long a label may take."
            )

    def tolerance(self, name: str, feature: str | None = None) -> float:
        return self.overrides.get((feature, name), self.overrides.get((None, name), DEFAULTS[name]))


def parse_overrides(texts: Iterable[str]) -> dict[tuple[str | None, str], float]:
    """From NAME=VALUE and FEATURE.NAME=VALUE."""
    overrides = {}
    for text in texts:
        key, _, value = text.rpartition("=")
        feature, _, name = key.strip().rpartition(".")
        try:
            number = float(value)
        except ValueError:
            number = 0
        if name not in DEFAULTS or not number > 0:
            raise SkewlightError(
                f"--tolerance {text}: write [FEATURE.]NAME=NUMBER, with a number above zero "
                f"and one of the names {quoted(DEFAULTS)}."
            )
        overrides[feature or None, name] = number
    return overrides
