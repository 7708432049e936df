"""What someone who is not an admin may ask a worker about a model with protected columns."""

import re
from typing import Any

import pyarrow as pa
from fastapi import HTTPException

from skewlight.audit.export import KnownModel
from skewlight.audit.prediction_search import QUESTION_KIND
from skewlight.audit.protection import Protection
from skewlight.store.ledger.context import OTHER_CONTEXT

#: `Protection.hide` takes all that is protected out of these answers. For the packed tables of
#: "impact" and "swaps", the route calls `hide_in_table`.
_HIDEABLE_KINDS = (
    "what-if",
    "counterfactuals",
    "similar",
    "impact",
    "comparison",
    "swaps",
    "reasons",
    QUESTION_KIND,
)
#: These answers are built from the values of all features, but can do without a row's context.
_FEATURE_KINDS = ("anchor", "lime", "report")
_FIELD_COLUMN = re.compile(r"(?:context|feature|corrected_feature)_(.+)", re.DOTALL)


def guarded(
    protection: Protection, model: KnownModel, kind: str, body: dict[str, Any]
) -> dict[str, Any]:
    """Return the question to ask in place of this one, or answer 403.

    `model` has its whole description. A kind of question that is not listed here is refused.
    """
    features = [name for name in model.description["features"] if name in protection.columns]
    if kind not in _HIDEABLE_KINDS and (kind not in _FEATURE_KINDS or protection.players):
        raise HTTPException(403, "This answer would show protected values, so it is for admins.")
    if kind == "report":
        return body | {"without_context": sorted(protection.columns)}
    if kind == "counterfactuals":
        return body | {"fixed": [*body.get("fixed", ()), *features]}
    if kind == "impact":
        refuse_protected(protection, *{name for row in body["corrected"] or () for name in row})
    if kind != "what-if" or not features:
        return body
    # Someone who could try each value would see which one leaves a record's output as it is.
    for row in [body["features"], *(body.get("baseline") or ())]:
        refuse_protected(protection, *row)
    baseline = model.description["baseline"]
    first_baseline = baseline[0] if isinstance(baseline, list) else baseline
    typical = {name: first_baseline.get(name) for name in features}
    return body | {
        "features": body["features"] | ({} if body.get("record") else typical),
        "baseline": body.get("baseline") and [row | typical for row in body["baseline"]],
    }


def hide_in_table(protection: Protection, decisions: pa.Table) -> pa.Table:
    """Drop a list of decisions' protected columns, and the one in which any field may be."""
    if not protection:
        return decisions
    hidden = [
        column
        for column in decisions.column_names
        if column == OTHER_CONTEXT
        or ((field := _FIELD_COLUMN.fullmatch(column)) and protection.covers(field[1]))
    ]
    return decisions.drop_columns(hidden)


def refuse_protected(protection: Protection, *names: str | None) -> None:
    """Answer 403 if a request searches, sorts or filters by a protected column, or sets one."""
    for name in names:
        if name and protection.covers(name):
            raise HTTPException(403, f"{name!r} is protected. Only an admin may use it here.")
