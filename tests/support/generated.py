"""Hypothesis strategies that spoil valid input, and valid messages to start from.

SKEWLIGHT_TEST_EXAMPLES sets how many examples of each kind are tried.
"""

import base64
import json
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from harness.running import event

many = settings(
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("SKEWLIGHT_TEST_EXAMPLES", "40")),
)
ODD_TEXTS = [
    "",
    " ",
    "nan",
    "inf",
    "-1",
    "0",
    "1e400",
    "\0",
    "\ud800",
    "é" * 300,
    "2026-13-45",
    "=",
]
ODD_NUMBERS = [-1, 0, 2**31, 2**63, 10**400, -(10**30), 1e308, float("nan"), float("inf"), 0.5]
scalars = st.none() | st.booleans() | st.sampled_from(ODD_TEXTS + ODD_NUMBERS) | st.text(max_size=5)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def mutated(draw, document):
    """A valid document with one part, at any depth, replaced or left out."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 5)) == 0:
        return draw(values)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 7)) == 0:
        del copy[key]
    else:
        copy[key] = draw(mutated(copy[key]))
    return copy


@st.composite
def damaged(draw, message):
    start = draw(st.integers(0, len(message) - 1))
    end = start + draw(st.sampled_from([0, 1, 3, len(message)]))
    return message[:start] + draw(st.binary(max_size=4)) + message[end:]


def spoilt(message):
    return mutated(json.loads(message)).map(
        lambda document: json.dumps(document).encode()
    ) | damaged(message)


TYPED = [*ODD_TEXTS[:8], "amount", "shop=", "a=b=c", "5m", "9" * 30, "9" * 400 + "d", "../x", "1,2"]
typed = st.sampled_from(TYPED)

WHOLE = event("r1", index=0, model="payments", version="1", decision=1, label=1, context={"due": 3})
SIDE = {"observedContentType": "text/csv", "encoding": "CSV"}
CAPTURE = {
    "captureData": {
        "endpointInput": SIDE | {"data": "9,20,south,1,0"},
        "endpointOutput": SIDE | {"encoding": "BASE64", "data": base64.b64encode(b"0.9").decode()},
    },
    "eventMetadata": {"eventId": "r1", "inferenceTime": "2026-01-01T00:00:00Z"},
}
