"""Which encoded columns share one attribution.

A method returns one attribution for each *unit*. The first units are the players: the features
and groups of the schema. After them come the pixels or patches of each image, and the tokens of
each text. The layout sums units back into players, and shapes them into maps and token lists.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.explainers.details import Detail
from skewlight.models.base import Model
from skewlight.models.blocks import ColumnBlock, Tokens
from skewlight.models.framework import ArrayOps
from skewlight.models.media_masking import patch_grid, patch_of_pixel
from skewlight.schema.arrays import Array
from skewlight.schema.aspects import TokenAttributions, pixels_of
from skewlight.schema.features import Feature, Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.rows import Rows


class AttributionLayout:
    """The units of one model, and the unit that each of its encoded columns belongs to.

    With `patches`, an image's units are patches in place of pixels. That makes them few enough for
    Shapley values.
    """

    def __init__(self, model: Model, schema: Schema, patches: bool):
        self._schema = schema
        self._blocks = model.blocks
        self._uses_patches = patches
        self._media_kinds = media_kinds(schema.features).values()
        self._units_by_block: dict[ColumnBlock, slice] = {}
        #: Shape (columns,).
        self.unit_of_column = schema.player_of[model.owner]
        self.unit_count = len(schema.players)
        for block in model.blocks:
            self._add_units(block)

    def _add_units(self, block: ColumnBlock) -> None:
        """Give new units to the columns of one image or text."""
        feature = self._schema.features[block.feature]
        if feature.image and self._uses_patches and block.grid != patch_grid(feature):
            unit_offsets = patch_of_pixel(feature).ravel()
        else:
            unit_offsets = np.arange(block.units)
        first_unit = self.unit_count
        for first_column, depth in block.runs:
            columns = slice(first_column, first_column + block.units * depth)
            self.unit_of_column[columns] = first_unit + unit_offsets.repeat(depth)
        self.unit_count = first_unit + int(unit_offsets.max()) + 1
        self._units_by_block[block] = slice(first_unit, self.unit_count)

    def units_of(self, feature_index: int) -> slice:
        """The units inside one image or text."""
        return next(
            units for block, units in self._units_by_block.items() if block.feature == feature_index
        )

    def sum_by_unit(self, ops: ArrayOps, per_column: Any) -> Any:
        """From a framework's tensor of shape (rows, columns) to (rows, units).

        This is only for a layout without patches.
        """
        players = len(self._schema.players)
        player_columns = np.flatnonzero(self.unit_of_column < players).astype(np.int32)
        if len(player_columns):
            to_players = np.eye(players, dtype=np.float32)[self.unit_of_column[player_columns]]
            sums = [ops.matmul(ops.take(per_column, player_columns, axis=1), to_players)]
        else:
            sums = [ops.zeros((per_column.shape[0], players), "float32")]
        for block in self._blocks:
            run_sums = []
            for first_column, depth in block.runs:
                run = per_column[:, first_column : first_column + block.units * depth]
                run_sums.append(ops.sum(ops.reshape(run, (-1, block.units, depth)), axis=2))
            sums.append(sum(run_sums))
        return ops.concatenate(sums, axis=1)

    def player_totals(self, by_unit: Array) -> Array:
        """From shape (rows, units, ...) to (rows, players, ...)."""
        totals = by_unit[:, : len(self._schema.players)].copy()
        for block, units in self._units_by_block.items():
            totals[:, self._schema.player_of[block.feature]] += by_unit[:, units].sum(axis=1)
        return totals

    def details(
        self, by_unit: Array, rows: Rows, redraw_map: Callable[[Array, Array], Array] | None
    ) -> dict[str, list[Detail]]:
        """By feature name, each row's token attributions or attribution map.

        `by_unit` has shape (rows, units). If `redraw_map` is set, each map is replaced by
        `redraw_map(pixels, map)`.
        """
        details: dict[str, list[Detail]] = {}
        for kind in self._media_kinds:
            if empty_detail := kind.empty_detail():
                details[kind.feature.name] = [empty_detail] * len(rows)
        for block, units in self._units_by_block.items():
            feature = rows.features[block.feature]
            attributions = by_unit[:, units]
            if block.read:
                tokens = block.read(rows.items(block.feature))
                details[feature.name] = list(map(_token_attributions, tokens, attributions))
                continue
            maps = list(self._pixel_maps(feature, block, attributions))
            if redraw_map:
                pixels = (pixels_of(feature, picture) for picture in rows.items(block.feature))
                maps = list(map(redraw_map, pixels, maps))
            details[feature.name] = maps
        return details

    def _pixel_maps(self, feature: Feature, block: ColumnBlock, attributions: Array) -> Array:
        """Shape (rows, height, width). The pixels of a patch share its attribution equally."""
        if not self._uses_patches:
            return attributions.reshape(len(attributions), *block.grid)
        patches = patch_of_pixel(feature)
        pixels_per_patch = np.bincount(patches.ravel())
        return (attributions / pixels_per_patch)[:, patches]


def _token_attributions(tokens: Tokens, by_unit: Array) -> TokenAttributions:
    """Tokens that belong to one unit share its attribution equally."""
    units = np.array(tokens.units, int)
    tokens_per_unit = np.bincount(units)
    return TokenAttributions(tokens.words, by_unit[units] / tokens_per_unit[units], tokens.unknown)
