"""What a check reports, and the settings that say what matters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, cast

from skewlight.monitors.constants import DEFAULT_TOLERANCES, EXAMPLE_COUNT
from skewlight.monitors.state import DetectorState
from skewlight.quality.label_policy import LabelPolicy
from skewlight.schema import defaults
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted

Severity = Literal["notice", "page"]
#: A break is broken data or serving. In a shift the population moved, and the data describe it
#: truly. In a decay the model's answers got worse. An operation is Skewlight's own work.
Cause = Literal["break", "shift", "decay", "operation"]
_CAUSE_NOT_GIVEN = cast(Cause, None)
#: The name of the scope that holds the rare predictions.
RARE_SCOPE = "rare"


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
    """One thing that a check has seen. It is stored in alerts, so its fields are a format."""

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
    #: If it is not given, as in an alert that an earlier version stored, it follows from the rest.
    cause: Cause = _CAUSE_NOT_GIVEN

    def __post_init__(self) -> None:
        if self.cause is _CAUSE_NOT_GIVEN:
            object.__setattr__(self, "cause", self._implied_cause())

    def _implied_cause(self) -> Cause:
        if self.rank == Rank.OPERATION:
            return "operation"
        if self.kind == "meaning":
            return "decay"
        return "break" if self.severity == "page" or self.kind == "mismatch" else "shift"

    @property
    def key(self) -> str:
        return finding_key(self.kind, self.track, self.scope)

    @property
    def shown_scope(self) -> str | None:
        """The scope, or else the segments to which it is confined, as in "channel=app,web"."""
        segment = self.details.get("segment")
        return self.scope or (segment and f"{segment['field']}={','.join(segment['values'])}")


def finding_key(kind: str, track: int | None, scope: str | None) -> str:
    """What identifies a finding from block to block. A feature's skew and drift count as one."""
    kind = "skew" if kind == "drift" else kind
    return f"{kind}:{'' if track is None else track}:{scope or ''}"


def examples(event_ids: Array) -> list[str]:
    """The last few of these ids, for a finding's details."""
    return event_ids[-EXAMPLE_COUNT:].tolist()


@dataclass(frozen=True)
class CheckResult:
    findings: Sequence[Finding] = ()
    #: The state to carry over to the next block, if the check has changed it.
    state: DetectorState | None = None


@dataclass(frozen=True)
class Policy:
    overrides: dict[tuple[str | None, str], float] = field(default_factory=dict)
    #: Seconds without an event after which a live model's stream counts as silent; 0 for never.
    silent_after: float = defaults.SILENT_AFTER_SECONDS
    max_backlog: int = defaults.MAX_BACKLOG
    #: Seconds until a prediction's label is taken as final; and the label if none came by then.
    maturity: float = defaults.LABEL_MATURITY_SECONDS
    default_label: str | None = None
    #: The least ratio of two groups' decision rates, by protected column. "" stands for all.
    fairness_limits: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.for_labels()  # This raises if the two settings do not fit together.

    def for_labels(self) -> LabelPolicy:
        return LabelPolicy(self.maturity, self.default_label)

    def tolerance(self, name: str, feature: str | None = None) -> float:
        for_all_features = self.overrides.get((None, name), DEFAULT_TOLERANCES[name])
        return self.overrides.get((feature, name), for_all_features)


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
        if name not in DEFAULT_TOLERANCES or not number > 0:
            raise SkewlightError(
                f"--tolerance {text}: write [FEATURE.]NAME=NUMBER, with a number above zero "
                f"and one of the names {quoted(DEFAULT_TOLERANCES)}."
            )
        overrides[feature or None, name] = number
    return overrides
