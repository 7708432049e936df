"""The *units* that a method credits: each player, and then any pixels and tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.explainers.details import Detail
from skewlight.models.base import Model
from skewlight.models.blocks import ColumnBlock, Tokens
from skewlight.models.media_masking import patch_grid, patch_of_pixel
from skewlight.schema.aspects import Credit, pixels_of
from skewlight.schema.base import Array
from skewlight.schema.features import Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.rows import Rows


class AttributionLayout:
    """With `patches`, an image's units are few enough for Shapley values."""

    def __init__(self, model: Model, schema: Schema, patches: bool):
        self._schema, self._blocks, self._patches = schema, model.blocks, patches
        self.of_column, self.count = schema.player_of[model.owner], len(schema.players)
        self._media_kinds = media_kinds(schema.features).values()
        self._slices: dict[ColumnBlock, slice] = {}
        for block in model.blocks:
            feature, place = schema.features[block.feature], np.arange(block.units)
            if feature.image and patches and block.grid != patch_grid(feature):
                place = patch_of_pixel(feature).ravel()
            for start, depth in block.runs:
                self.of_column[start : start + block.units * depth] = self.count + place.repeat(
                    depth
                )
            self._slices[block] = slice(self.count, self.count + int(place.max()) + 1)
            self.count = self._slices[block].stop

    def of(self, feature: int) -> slice:
        return next(own for block, own in self._slices.items() if block.feature == feature)

    def summed(self, ops: Any, per_column: Any) -> Any:
        """From a tensor of shape (rows, columns) to (rows, units). Not for patches."""
        players = len(self._schema.players)
        plain = np.flatnonzero(self.of_column < players).astype(np.int32)
        if len(plain):
            to_players = np.eye(players, dtype=np.float32)[self.of_column[plain]]
            sums = [ops.matmul(ops.take(per_column, plain, axis=1), to_players)]
        else:
            sums = [ops.zeros((per_column.shape[0], players), "float32")]
        for block in self._blocks:
            runs = (
                ops.reshape(per_column[:, at : at + block.units * depth], (-1, block.units, depth))
                for at, depth in block.runs
            )
            sums.append(sum(ops.sum(run, axis=2) for run in runs))
        return ops.concatenate(sums, axis=1)

    def totals(self, by_unit: Array) -> Array:
        """From shape (rows, units, ...) to (rows, players, ...)."""
        totals = by_unit[:, : len(self._schema.players)].copy()
        for block, own in self._slices.items():
            totals[:, self._schema.player_of[block.feature]] += by_unit[:, own].sum(axis=1)
        return totals

    def details(
        self, by_unit: Array, rows: Rows, redraw_map: Callable[[Array, Array], Array] | None
    ) -> dict[str, list[Detail]]:
        """Each text's tokens, and each image's map after `redraw_map(pixels, map)`."""
        found: dict[str, list[Detail]] = {
            kind.feature.name: [detail] * len(rows)
            for kind in self._media_kinds
            if (detail := kind.empty_detail())
        }
        for block, own in self._slices.items():
            feature, values = rows.features[block.feature], by_unit[:, own]
            if block.read:
                tokens = block.read(rows.items(block.feature))
                found[feature.name] = list(map(_credit, tokens, values))
                continue
            if self._patches:
                patch = patch_of_pixel(feature)
                maps = list((values / np.bincount(patch.ravel()))[:, patch])
            else:
                maps = list(values.reshape(len(rows), *block.grid))
            if redraw_map:
                pixels = (pixels_of(feature, picture) for picture in rows.items(block.feature))
                maps = list(map(redraw_map, pixels, maps))
            found[feature.name] = maps
        return found


def _credit(tokens: Tokens, by_unit: Array) -> Credit:
    units = np.array(tokens.units, int)
    return Credit(tokens.words, by_unit[units] / np.bincount(units)[units], tokens.unknown)
