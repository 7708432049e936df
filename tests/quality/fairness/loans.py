"""A lender's model that is linear in its logit, so that its attributions are known exactly.

`district` stands in for `creed`, which the model never sees. `origin` is a feature.
"""

import json

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

FEATURES = ["income", "district", "origin", "noise"]
ORIGINS = {"Zorblaxian": 0.0, "Quenyan": 0.8}
CREEDS = ["Xeelee", "Vorlon", "Tinyfolk"]
START = 1.7e9


def terms(rows):
    """What each feature adds to the logit."""
    return pd.DataFrame(
        {
            "income": rows["income"].fillna(0),
            "district": -1.5 * rows["district"].fillna(0),
            "origin": rows["origin"].map(ORIGINS).astype(float).fillna(0),
            "noise": 0.0,
        }
    )


def approve(rows):
    return expit(terms(rows).sum(axis=1).to_numpy(float) - 2)


def grade(rows):
    logits = terms(rows).sum(axis=1).to_numpy(float)
    return softmax(np.column_stack([0 * logits, logits - 3, -logits - 1]), axis=1)


def limit(rows):
    return 100 + 10 * terms(rows).sum(axis=1).to_numpy(float)


def applicants(count, seed, proxy=1.0):
    """The first twelve are of a group that is too small to judge."""
    random = np.random.default_rng(seed)
    creeds = random.choice(CREEDS[:2], count, p=[0.6, 0.4]).astype(object)
    creeds[:12] = CREEDS[2]
    return pd.DataFrame(
        {
            "income": random.normal(size=count).round(3),
            "district": (random.normal(size=count) + proxy * (creeds == "Vorlon")).round(3),
            "origin": random.choice(list(ORIGINS), count),
            "noise": random.normal(size=count).round(3),
            "creed": creeds,
            "years": random.integers(71_018, 71_080, count),
        }
    )


def event_lines(rows, served, labels=None, first=0):
    """The columns that are no features go into the context."""
    lines = []
    for number, row in enumerate(rows.to_dict("records")):
        event = {"id": f"e{first + number}", "time": START + 10 * (first + number)}
        event["features"] = {name: row.pop(name) for name in FEATURES}
        event |= {"prediction": served[number].tolist(), "context": row}
        if labels is not None and labels[number] is not None:
            event["label"] = labels[number]
        lines.append(json.dumps(event).encode())
    return b"\n".join(lines)
