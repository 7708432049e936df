"""The API's analyses: further explanations of a record, a queue's summary, and the model report.

Each `Ask...` class holds the options of one analysis. All but the summary are computed by a worker.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from skewlight.schema import defaults
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, outputs
from skewlight.web.api.records import requested_model, stored_record
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["analysis"])

Texts = Annotated[list[inputs.Text], Field(max_length=2_000)]


class AskCounterfactuals(inputs.Form):
    fixed: Texts = Field([], description="Features not to change, besides those the bundle fixes.")
    to: inputs.Text | int | None = Field(None, description="A class, or a range LOW..HIGH.")
    count: int = Field(defaults.COUNTERFACTUAL_COUNT, ge=1, le=20)
    most_changes: int = Field(defaults.COUNTERFACTUAL_MOST_CHANGES, ge=1, le=20)


class AskAnchor(inputs.Form):
    precision: float = Field(defaults.ANCHOR_PRECISION, ge=0.5, le=0.99)
    to: inputs.Text | None = Field(None, description="For a regression: a range LOW..HIGH.")


class AskLime(inputs.Form):
    terms: int = Field(defaults.LIME_TERMS, ge=1, le=100)
    target: inputs.Text | int | None = Field(None, description="The class to explain.")


class AskSimilar(inputs.Form):
    count: int = Field(defaults.SIMILAR_COUNT, ge=1, le=50)


class AskSummary(inputs.Order):
    count: int = Field(defaults.SUMMARY_COUNT, ge=1, le=50)


class AskReport(inputs.Period):
    model: inputs.Text | None = None
    version: inputs.Text | None = None
    where: list[inputs.Text] = Field([], max_length=8, description="Slices such as origin=JFK.")
    compare: list[inputs.Text] = Field(
        [], max_length=2, description="Slices, or periods as FROM..UNTIL."
    )
    versus: inputs.Text | None = Field(None, description="Another version of the model.")
    same_baseline: bool = Field(True, description="No effect: the baseline is always the same.")
    group: list[inputs.Text] = Field(
        [], max_length=32, description="Groups of features, each as NAME=A,B*."
    )
    feature: list[inputs.Text] = Field([], max_length=32, description="The features to draw.")
    target: inputs.Text | int | None = Field(None, description="The class to explain.")


class Counterfactuals(outputs.Answer):
    goal: str
    fixed: list[str]
    found: list[dict[str, Any]]


class Anchor(outputs.Answer):
    decision: str
    conditions: list[dict[str, Any]]
    precision: dict[str, float]
    coverage: dict[str, float]
    reached: bool


class Lime(outputs.Answer):
    terms: list[dict[str, Any]]
    fit: float
    stability: float


class Similar(outputs.Answer):
    reviewed: list[dict[str, Any]]
    unreviewed: list[dict[str, Any]]
    training: list[dict[str, Any]] | None


class Summary(outputs.Answer):
    records: int
    varied: list[dict[str, Any]]
    prototypes: list[dict[str, Any]]
    criticisms: list[dict[str, Any]]


class Report(outputs.Answer):
    model: str
    version: str
    influence: dict[str, float]
    warnings: list[dict[str, Any]]


def ask_about_record(site: Site, number: int, kind: str, options: inputs.Form | None) -> Any:
    """Have a worker run the analysis `kind` on a record, and return the worker's answer."""
    question = {"record": number}
    if options:
        question |= options.model_dump()
    return site.ask_worker(stored_record(site, number).model, kind, question)


@router.post("/records/{number}/counterfactuals", response_model=Counterfactuals)
def counterfactuals(
    site: CurrentSite,
    _: Reviewer,
    number: inputs.PathNumber,
    asked: AskCounterfactuals | None = None,
) -> Any:
    """Find small, plausible changes that give another decision. The model confirms each one."""
    return ask_about_record(site, number, "counterfactuals", asked)


@router.post("/records/{number}/anchor", response_model=Anchor)
def anchor(
    site: CurrentSite, _: Reviewer, number: inputs.PathNumber, asked: AskAnchor | None = None
) -> Any:
    """Find a rule under which the decision holds, and measure its precision and coverage."""
    return ask_about_record(site, number, "anchor", asked)


@router.post("/records/{number}/lime", response_model=Lime)
def lime(
    site: CurrentSite, _: Reviewer, number: inputs.PathNumber, asked: AskLime | None = None
) -> Any:
    """Fit a local linear model (LIME), and report its fit and its stability over random seeds."""
    return ask_about_record(site, number, "lime", asked)


@router.post("/records/{number}/similar", response_model=Similar)
def similar(
    site: CurrentSite, _: Reviewer, number: inputs.PathNumber, asked: AskSimilar | None = None
) -> Any:
    """Find the most similar records and training rows, with their verdicts and labels."""
    return ask_about_record(site, number, "similar", asked)


@router.get("/queue/summary", response_model=Summary)
def summary(site: CurrentSite, query: Annotated[AskSummary, Query()]) -> dict[str, Any]:
    """Pick a few records that represent the first 10,000 records of a queue.

    There are three sets: varied records, typical records (prototypes), and records that the
    prototypes represent badly (criticisms).
    """
    # The import is slow, and only this route needs it.
    from skewlight.analysis.log_reading import summarise_log

    site.refuse_protected(query.model, query.sort, query.leading)
    return site.hide(summarise_log(site.database, query.search, query.count))


@router.post("/reports", response_model=Report)
def report(site: CurrentSite, _: Reviewer, options: AskReport) -> Any:
    """Make the model report for a period. Its records are weighted to represent all traffic."""
    model = requested_model(site, options.model, options.version)
    question = options.model_dump(exclude={"model", "version", "versus"})
    if options.versus:
        question["versus"] = site.find_model(model.name, options.versus).id
    return site.ask_worker(model, "report", question)
