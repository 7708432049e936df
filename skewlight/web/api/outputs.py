"""The bodies of the API's responses. Their names and docstrings appear in the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from skewlight.store.listings import Verdict


class Answer(BaseModel):
    """The base of all responses. Its fields are always present, and a response may have more."""

    model_config = ConfigDict(extra="allow")


class Explanation(Answer):
    """A row's attributions, with the baseline that they are measured against."""

    model: str
    version: str
    features: dict[str, Any]
    prediction: Any
    decision: Any
    attributions: dict[str, Any]
    output: float
    baseline: Any
    baseline_output: float
    explained_class: Any = Field(alias="class")
    scale: str
    method: str
    error: float


class SealState(Answer):
    """Whether a record still matches what was signed in the audit log."""

    state: Literal["sealed", "waiting", "broken"]
    signature_checked: bool = Field(description="False if this server has no public key.")


class Reason(Answer):
    """One of the principal reasons for a decision."""

    feature: str = Field(description="The strongest of `features`.")
    code: str
    text: str
    features: list[str] = Field(description="All the features that share this reason.")


class Override(Answer):
    """How what was served differs from the registered model's answer."""

    cause: Literal["rule", "prediction"]
    changes_decision: bool
    text: str


class Record(Explanation):
    """A prediction that was kept in the audit log, with its explanation and verdicts."""

    record: int = Field(description="The record's number in this database.")
    id: str
    time: str
    reason: Literal["rare", "sampled", "requested"]
    context: Any
    verdict: Verdict | None
    verdicts: list[dict[str, Any]]
    reasons: list[Reason] | None = Field(description="Null until they have been given.")
    override: Override | None
    held_by: str | None = Field(description="The reviewer who has reserved the record.")


class SealedRecord(Record):
    seal: SealState


class Queue(Answer):
    """A page of records. Send `next` as `after` to get the next page. It is null at the end."""

    records: list[Record]
    next: str | None


class Claim(Answer):
    """The record that is now reserved for the reviewer."""

    record: int | None = Field(description="Null if no record is left to review.")


class Entry(Answer):
    """The number of the entry that the action added to the audit log."""

    entry: int


class Alert(Answer):
    id: int
    model: str
    version: str
    kind: str
    cause: Literal["break", "shift", "decay", "operation"]
    feature: str | None
    severity: Literal["page", "notice"]
    state: Literal["open", "acknowledged", "silenced", "resolved"]
    skew: float | None
    summary: str


class Silence(Answer):
    """A silence that is in force. The action `unsilence` on its alert ends it."""

    alert: int
    model: str
    version: str
    covers: str
    repeats: bool
    muted_alerts: list[int]
    by: str
    until: str


class Accept(Answer):
    """A change that is taken as normal. The action `unaccept` on its alert undoes that."""

    alert: int
    model: str
    version: str
    feature: str | None
    summary: str
    by: str
    accepted: str


class Status(Answer):
    """The health and the counts of one version of a model."""

    model: str
    version: str
    health: Literal["healthy", "notice", "page", "too-little-data", "degraded", "stale"]
    problems: list[dict[str, str]] = Field(description="The kind and cause of each problem.")
    last_event: str | None
    last_judged: str | None
    events: int
    rejected: int
    sampled: int
    explained: int
    pending: int


class History(Answer):
    """A model's measurements over time. Every list has one value for each of `times`."""

    times: list[float] = Field(description="Seconds since 1970.")
    events: list[int] = Field(description="The number of predictions up to each time.")
    skew: dict[str, list[float]]
    influence: dict[str, list[float]]
    rare_rate: list[float]
    output_shift: list[float]
