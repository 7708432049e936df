"""Further questions about a record, a queue's summary, and the model report."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from skewlight.schema import defaults
from skewlight.web.access import Reviewer
from skewlight.web.api import shapes
from skewlight.web.api.records import model_of, stored_record
from skewlight.web.site import Site, TheSite

router = APIRouter(prefix="/api", tags=["analysis"])

Texts = Annotated[list[shapes.Text], Field(max_length=2_000)]


class AskCounterfactuals(shapes.Form):
    fixed: Texts = Field([], description="Features to leave alone, besides the bundle's own.")
    to: shapes.Text | int | None = Field(None, description="A class, or a range LOW..HIGH.")
    count: int = Field(defaults.COUNTERFACTUAL_COUNT, ge=1, le=20)
    most_changes: int = Field(defaults.COUNTERFACTUAL_MOST_CHANGES, ge=1, le=20)


class AskAnchor(shapes.Form):
    precision: float = Field(defaults.ANCHOR_PRECISION, ge=0.5, le=0.99)
    to: shapes.Text | None = Field(None, description="For a regression: a range LOW..HIGH.")


class AskLime(shapes.Form):
    terms: int = Field(defaults.LIME_TERMS, ge=1, le=100)
    target: shapes.Text | int | None = Field(None, description="The class to explain.")


class AskSimilar(shapes.Form):
    count: int = Field(defaults.SIMILAR_COUNT, ge=1, le=50)


class AskSummary(shapes.Order):
    count: int = Field(defaults.SUMMARY_COUNT, ge=1, le=50)


class AskReport(shapes.Period):
    model: shapes.Text | None = None
    version: shapes.Text | None = None
    where: list[shapes.Text] = Field([], max_length=8, description="Slices such as origin=JFK.")
    compare: list[shapes.Text] = Field([], max_length=2, description="Slices, or FROM..UNTIL.")
    versus: shapes.Text | None = Field(None, description="Another version of the model.")
    same_baseline: bool = False
    group: list[shapes.Text] = Field([], max_length=32, description="Each as NAME=A,B*.")
    feature: list[shapes.Text] = Field([], max_length=32, description="The features to draw.")
    target: shapes.Text | int | None = Field(None, description="The class to explain.")


class Counterfactuals(shapes.Answer):
    goal: str
    fixed: list[str]
    found: list[dict[str, Any]]


class Anchor(shapes.Answer):
    decision: str
    conditions: list[dict[str, Any]]
    precision: dict[str, float]
    coverage: dict[str, float]
    reached: bool


class Lime(shapes.Answer):
    terms: list[dict[str, Any]]
    fit: float
    stability: float


class Similar(shapes.Answer):
    reviewed: list[dict[str, Any]]
    unreviewed: list[dict[str, Any]]
    training: list[dict[str, Any]] | None


class Summary(shapes.Answer):
    records: int
    varied: list[dict[str, Any]]
    prototypes: list[dict[str, Any]]
    criticisms: list[dict[str, Any]]


class Report(shapes.Answer):
    model: str
    version: str
    influence: dict[str, float]
    warnings: list[dict[str, Any]]


def ask_about(site: Site, number: int, kind: str, asked: shapes.Form | None) -> Any:
    body = {"record": number} | (asked.model_dump() if asked else {})
    return site.ask(stored_record(site, number).model, kind, body)


@router.post("/records/{number}/counterfactuals", response_model=Counterfactuals)
def counterfactuals(
    site: TheSite, _: Reviewer, number: shapes.Number, asked: AskCounterfactuals | None = None
) -> Any:
    """Small, plausible changes that give another decision, each confirmed on the model."""
    return ask_about(site, number, "counterfactuals", asked)


@router.post("/records/{number}/anchor", response_model=Anchor)
def anchor(
    site: TheSite, _: Reviewer, number: shapes.Number, asked: AskAnchor | None = None
) -> Any:
    """A rule under which the decision holds, with its measured precision and coverage."""
    return ask_about(site, number, "anchor", asked)


@router.post("/records/{number}/lime", response_model=Lime)
def lime(site: TheSite, _: Reviewer, number: shapes.Number, asked: AskLime | None = None) -> Any:
    """A local linear model, with its fit and its stability over seeds."""
    return ask_about(site, number, "lime", asked)


@router.post("/records/{number}/similar", response_model=Similar)
def similar(
    site: TheSite, _: Reviewer, number: shapes.Number, asked: AskSimilar | None = None
) -> Any:
    """The most similar records and training rows, with their verdicts and labels."""
    return ask_about(site, number, "similar", asked)


@router.get("/queue/summary", response_model=Summary)
def summary(site: TheSite, asked: Annotated[AskSummary, Query()]) -> dict[str, Any]:
    """A varied few, prototypes and criticisms, of the first 10,000 records of a queue."""
    from skewlight.analysis.log import summarise_log

    return summarise_log(site.database, asked.search, asked.count)


@router.post("/reports", response_model=Report)
def report(site: TheSite, _: Reviewer, asked: AskReport) -> Any:
    """The model report on a period of the audit log, weighted to stand for all its traffic."""
    model = model_of(site, shapes.WhatIf.model_construct(model=asked.model, version=asked.version))
    body = asked.model_dump(exclude={"model", "version", "versus"})
    if asked.versus:
        body["versus"] = site.model(model.name, asked.versus).id
    return site.ask(model, "report", body)
