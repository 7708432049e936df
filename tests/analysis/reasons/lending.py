"""A lender's small models and wording, and Shapley values by brute force to check reasons with."""

import itertools
import json
import math

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import skewlight
from skewlight.analysis.reasons.giving import ReasonsRequest
from skewlight.analysis.requested import decisions
from skewlight.audit.prediction_search import PredictionQuery, search

WORDING = """
language = "de"
number_format = "1.234,56"
decision = "abgelehnt"

[classes]
0 = "bewilligt"
1 = "abgelehnt"

[features]
income = { name = "Einkommen", unit = "€" }
home = { name = "Wohnung", values = { rents = "gemietet", owns = "Eigentum" } }

[reasons.R1]
features = ["income"]
below = "Ihr {name} von {value} ist zu niedrig. <b>&</b>"

[reasons.R2]
features = ["debt", "cards"]
text = "Ihre Verpflichtungen sind zu hoch."

[phrases]
title = "Mitteilung"
"""
DECLINED = {"income": 12345.678, "debt": 98765.43, "cards": 1, "home": "rents", "late": True}
APPROVED = {"income": 123456.78, "debt": 30000.0, "cards": 3, "home": "owns", "late": False}


def applicants(count):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "income": random.lognormal(10.7, 0.5, count).round(2),
            "debt": random.lognormal(9.8, 0.8, count).round(2),
            "cards": random.integers(0, 8, count),
            "home": random.choice(["owns", "rents"], count, p=[0.6, 0.4]),
            "late": random.random(count) < 0.2,
        }
    )


def risk_logit(rows):
    rents = (rows["home"] == "rents").to_numpy(float)
    income, debt, cards, late = (
        rows[name].to_numpy(float) for name in ("income", "debt", "cards", "late")
    )
    return -income / 25_000 + debt / 40_000 * (1 + rents / 2) + cards / 6 + late + rents / 3 - 0.7


def risk(rows):
    return expit(risk_logit(rows))


def route_logits(rows):
    logit = risk_logit(rows)
    return np.column_stack([-logit - 1, np.zeros(len(rows)), logit + rows["cards"] / 9 - 1])


def route(rows):
    return softmax(route_logits(rows), axis=1)


def register(folder, function="risk", **options):
    model = f"{__name__}:{function}"
    return skewlight.register(model, applicants(1_500), folder / "bundle", name="loans", **options)


def served(bundle, id, features, **more):
    fields = {"id": id, "time": "2026-01-01T00:00:00Z", "features": features}
    return json.dumps(fields | {"prediction": bundle.predict(features)[0].tolist()} | more).encode()


def ask(log, id, wanted="reasons"):
    matches = search(log.database, PredictionQuery(id))
    explain = decisions.explain_anywhere(log.database, matches, None)
    request = ReasonsRequest("clerk", wanted)
    [record] = decisions.explained(log.database, log.keys, matches, explain, request).explained
    return record


def shapley_values(function, row, baseline):
    """From the definition, over all coalitions."""
    names = list(row)
    masks = list(itertools.product([False, True], repeat=len(names)))
    mixed = [
        {name: (row if takes else baseline)[name] for name, takes in zip(names, mask, strict=True)}
        for mask in masks
    ]
    worth = dict(zip(masks, function(pd.DataFrame(mixed)), strict=True))
    return {
        name: sum(
            (worth[(*mask[:place], True, *mask[place + 1 :])] - worth[mask])
            / (len(names) * math.comb(len(names) - 1, sum(mask)))
            for mask in masks
            if not mask[place]
        )
        for place, name in enumerate(names)
    }
