"""The query parameters and request bodies that the API accepts, as pydantic models."""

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

from skewlight.alerts.records import Action
from skewlight.audit.entries import MAX_NOTE_LENGTH
from skewlight.schema import defaults
from skewlight.schema.text import storable
from skewlight.schema.times import parse_time
from skewlight.store.listings import Search, Selection, Verdict

#: Numbers of records, alerts and entries are below this, so they fit the database's integers.
NUMBER_LIMIT = 2**62

_Selection = TypeVar("_Selection", bound=Selection)
Text = Annotated[str, Field(max_length=1_000), AfterValidator(storable)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]
#: The number of a record, an alert or an entry, as part of a route's path.
PathNumber = Annotated[int, Path(ge=1, lt=NUMBER_LIMIT)]


def _parse_time_field(value: Any) -> float:
    try:
        return parse_time(value)
    except (ValueError, TypeError):
        raise ValueError("write a time such as 2013-02-08 or 2013-02-08T14:05:00Z") from None


#: A time that the client writes as text, and that routes get as seconds since 1970.
Time = Annotated[
    float,
    BeforeValidator(_parse_time_field),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


class Form(BaseModel):
    """The base of all inputs. A blank field counts as not given, and an unknown field is an error.

    If unknown fields were ignored, a misspelled filter would select everything.
    """

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value != ""}


class Period(Form):
    since: Time | None = None
    until: Time | None = None


class Filters(Period):
    """Selects records. A record must match every filter that is given."""

    model: Text | None = None
    version: Text | None = None
    id: Text | None = None
    reason: Literal["rare", "sampled", "requested"] | None = None
    decision: Text | None = Field(None, description="The class that was acted on.")
    leading: Text | None = Field(None, description="The feature with the largest attribution.")
    verdict: Literal[Verdict, "none", "any"] | None = None

    def to_selection(self, selection_class: type[_Selection]) -> _Selection:
        """Copy the fields that `selection_class` has into an instance that the store can use."""
        field_names = set(selection_class.__dataclass_fields__)
        return selection_class(**self.model_dump(include=field_names))


class Order(Filters):
    """The filters and the sort order, which together define a queue."""

    sort: Text = Field("", description="A numeric context field to sort by. The default is time.")
    ascending: bool = False

    @property
    def search(self) -> Search:
        return self.to_selection(Search)


class QueuePage(Order):
    """One page of a queue."""

    after: Text | None = Field(None, description="The `next` value of the previous page.")
    limit: int = Field(50, ge=1, le=500)


class Export(Filters):
    """The records to export, and the form of the file."""

    format: Literal["jsonl", "csv", "parquet"] = "jsonl"
    proofs: bool = True


class Noted(Form):
    """An action with an optional note, which is kept in the audit log."""

    note: Note = ""


class NewVerdict(Noted):
    verdict: Verdict


class AlertAction(Noted):
    action: Action
    seconds: float = Field(
        defaults.SILENCE_SECONDS, ge=0, le=1e9, description="How long to silence. 0 ends a silence."
    )
    repeats: bool = Field(
        False,
        description="Whether a silence also covers the version's later alerts of the feature.",
    )


class Erasure(Noted):
    id: Text


class Hold(Period):
    """A legal hold. Without an id, a model or a period, it covers everything."""

    note: Note
    id: Text | None = None
    model: Text | None = None
    in_advance: bool = Field(False, description="Allow an id under which nothing is stored yet.")


class WhatIf(Form):
    """A row to explain: a stored record with some values changed, or a new row."""

    record: int | None = Field(None, ge=1, lt=NUMBER_LIMIT, description="The record to start from.")
    model: Text | None = Field(None, description="The row's model, if no record is given.")
    version: Text | None = None
    features: dict[str, Any] = Field({}, description="The values to change, or a whole row.")
    baseline: list[dict[str, Any]] | None = Field(None, min_length=1, max_length=100)
    baseline_id: Text | None = Field(None, description="A record to use as the baseline.")
