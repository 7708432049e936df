"""Whatever a request and a response hold, the exchange is either counted or set aside."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skewlight.store.status import read_status
from tests.consumer.server_logs import EXCHANGES

words = st.sampled_from(
    [
        "instances",
        "inputs",
        "outputs",
        "predictions",
        "data",
        "ndarray",
        "tensor",
        "shape",
        "values",
        "name",
        "names",
        "b64",
        "amount",
    ]
)
bodies = st.recursive(
    st.none() | st.integers(-2, 5) | st.floats(0, 1) | words,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(words, inner, max_size=3),
    max_leaves=10,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(bodies.filter(bool), bodies.filter(bool))
def test_every_generated_exchange_is_accepted_or_set_aside(run, request_body, response_body):
    def handled():
        return sum(read_status(run.database)[0][name] for name in ("events", "rejected"))

    before = handled()
    run.feed_bytes(
        json.dumps({"id": before, "request": request_body, "response": response_body}).encode(),
        EXCHANGES,
    )
    assert handled() > before
