"""A binary model that scores its first class in place of its second."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from skewlight.models.base import Encoded, FeatureMap, Model
from skewlight.schema.outputs import Link
from skewlight.schema.rows import Rows


def for_other_class(model: Model, link: Link) -> Model:
    """A logit changes its sign, and a probability is taken from 1."""
    whole = float(link == "identity")

    def mirrored(score: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: whole - score(*arguments)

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
