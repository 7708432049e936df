"""Making a binary model score its first class in place of its second."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from skewlight.models.base import Encoded, FeatureMap, Model
from skewlight.schema.outputs import Link
from skewlight.schema.rows import Rows


def for_other_class(model: Model, link: Link) -> Model:
    """The model with mirrored scores: a logit x becomes -x, and a probability p becomes 1 - p."""
    sum_of_both_scores = 1.0 if link == "identity" else 0.0

    def mirrored(score: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: sum_of_both_scores - score(*arguments)

    def encode(rows: Rows) -> Encoded:
        encoded = model.encode(rows)
        return Encoded(encoded.matrix, mirrored(encoded.score))

    network = model.network
    if network:
        feature_maps = {
            column: FeatureMap(halves.before, mirrored(halves.after))
            for column, halves in network.feature_maps.items()
        }
        network = replace(network, forward=mirrored(network.forward), feature_maps=feature_maps)
    forests = tuple(replace(forest, values=-forest.values) for forest in model.forests)
    return replace(model, encode=encode, network=network, forests=forests)
