"""Keeps the other nodes of a Seldon inference graph from being mistaken for the model.

A graph may have transformers and routers beside the model. All of its nodes log their requests and
responses under the same request id.
"""

from collections.abc import Sequence
from typing import Any

import cachetools

from skewlight.consumer.class_labels import SUM_TOLERANCE
from skewlight.consumer.formats.exchanges import Exchange
from skewlight.consumer.refusals import Refused
from skewlight.schema.outputs import Output

#: The nodes log one request at nearly the same time, so only recent requests need be kept.
_REMEMBERED_REQUESTS = 20_000


class GraphGuard:
    """Refuses the exchanges that are probably from another node than the model."""

    def __init__(self) -> None:
        #: By model name and request id, the first node that gave a plausible answer.
        self._answered_by: cachetools.LRUCache[Any, str | None]
        self._answered_by = cachetools.LRUCache(_REMEMBERED_REQUESTS)

    def check(self, exchange: Exchange, answers: Sequence[dict[str, Any]], output: Output) -> None:
        """Raises Refused if the answers are not probabilities, or another node answered first."""
        for answer in answers:
            scores = answer.get("prediction")
            must_sum_to_one = isinstance(scores, list) and not output.one_vs_rest
            if must_sum_to_one and abs(sum(answer["prediction"]) - 1) > SUM_TOLERANCE:
                raise Refused("The answer's values do not sum to 1, as probabilities do.")
        node = self._answered_by.setdefault((exchange.model, exchange.id), exchange.node)
        if node != exchange.node:
            raise Refused(f"The node {node!r} has answered the same request.")


def with_node_advice(refusal: Refused, node: str) -> Refused:
    """The same refusal, with advice on how to name the node that is the model."""
    return Refused(
        f"If the graph's node {node!r} is not the model, pass --node with the one that is. "
        f"{refusal}"
    )
