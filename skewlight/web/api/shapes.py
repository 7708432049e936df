"""What the API takes and gives."""

from typing import Annotated, Any, Literal, TypeVar

from fastapi import Path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from skewlight.audit.entries import MAX_NOTE_LENGTH
from skewlight.schema import defaults
from skewlight.schema.text import storable
from skewlight.schema.times import parse_time
from skewlight.store.listings import Search, Selection, Verdict

Chosen = TypeVar("Chosen", bound=Selection)
Text = Annotated[str, Field(max_length=1_000), AfterValidator(storable)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
Number = Annotated[int, Path(ge=1, lt=2**62)]


def _time(given: Any) -> float:
    try:
        return parse_time(given)
    except (ValueError, TypeError):
        raise ValueError("write a time such as 2013-02-08 or 2013-02-08T14:05:00Z") from None


Time = Annotated[
    float, BeforeValidator(_time), WithJsonSchema({"type": "string", "format": "date-time"})
]


class Form(BaseModel):
    """A misspelt filter must not pass for none, and an empty field of a form is not given."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v != ""} if isinstance(given, dict) else given


class Period(Form):
    since: Time | None = None
    until: Time | None = None


class Filters(Period):
    model: Text | None = None
    version: Text | None = None
    id: Text | None = None
    reason: Literal["rare", "sampled"] | None = None
    decision: Text | None = Field(None, description="The class that was acted on.")
    leading: Text | None = Field(None, description="The feature with the largest attribution.")
    verdict: Literal[Verdict, "none", "any"] | None = None

    def to(self, kind: type[Chosen]) -> Chosen:
        return kind(**self.model_dump(include=set(kind.__dataclass_fields__)))


class Order(Filters):
    sort: Text = Field("", description="A numeric context field; by default the time.")
    ascending: bool = False

    @property
    def search(self) -> Search:
        return self.to(Search)


class QueuePage(Order):
    after: Text | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=500)


class Export(Filters):
    format: Literal["jsonl", "csv", "parquet"] = "jsonl"
    proofs: bool = True


class Noted(Form):
    note: Note = ""


class NewVerdict(Noted):
    verdict: Verdict


class AlertAction(Noted):
    action: Literal["acknowledge", "silence", "accept"]
    seconds: float = Field(
        defaults.SILENCE_SECONDS, ge=0, le=1e9, description="For silence; 0 ends one."
    )


class Erasure(Noted):
    id: Text


class Hold(Period):
    note: Note
    id: Text | None = None
    model: Text | None = None
    in_advance: bool = Field(False, description="Allow an id under which nothing is stored yet.")


class WhatIf(Form):
    record: int | None = Field(None, ge=1, lt=2**62, description="The record to start from.")
    model: Text | None = Field(None, description="Without a record: whose row this is.")
    version: Text | None = None
    features: dict[str, Any] = Field({}, description="The values to change, or a whole row.")
    baseline: list[dict[str, Any]] | None = Field(None, min_length=1, max_length=100)
    baseline_id: Text | None = Field(None, description="A record to use as the baseline.")


class Answer(BaseModel):
    """The keys that are always there. Others come with them."""

    model_config = ConfigDict(extra="allow")


class Explanation(Answer):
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
    state: Literal["sealed", "waiting", "broken"]
    signature_checked: bool = Field(description="False where the role has no public key.")


class Record(Explanation):
    record: int = Field(description="Its number in this database.")
    id: str
    time: str
    reason: Literal["rare", "sampled"]
    context: Any
    verdict: Verdict | None
    verdicts: list[dict[str, Any]]
    held_by: str | None = Field(description="The reviewer who has been handed it.")


class SealedRecord(Record):
    seal: SealState


class Queue(Answer):
    records: list[Record]
    next: str | None


class Claim(Answer):
    record: int | None = Field(description="Null if nothing is left.")


class Entry(Answer):
    entry: int


class Alert(Answer):
    id: int
    model: str
    version: str
    kind: str
    feature: str | None
    severity: Literal["page", "notice"]
    state: Literal["open", "acknowledged", "silenced", "resolved"]
    skew: float | None
    summary: str


class Status(Answer):
    model: str
    version: str
    health: Literal["healthy", "notice", "page", "too-little-data", "degraded", "stale"]
    problems: list[dict[str, str]] = Field(description="The kind and cause of each.")
    last_event: str | None
    last_judged: str | None
    events: int
    rejected: int
    sampled: int
    explained: int
    pending: int


class History(Answer):
    times: list[float] = Field(description="Seconds since 1970.")
    skew: dict[str, list[float]]
    influence: dict[str, list[float]]
    rare_rate: list[float]
    output_shift: list[float]
