"""All that the checks know about a model before any traffic comes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import Distributions
from skewlight.monitors import constants
from skewlight.monitors.aspect_curves import AspectCurves
from skewlight.monitors.attribution_curves import AttributionCurves
from skewlight.monitors.breaks.habits import Habits
from skewlight.monitors.findings import RARE_SCOPE, Policy
from skewlight.schema.arrays import Array
from skewlight.stats import g_test


@dataclass(frozen=True)
class MonitoredModel:
    """A bundle and the operator's policy. The properties follow from those two alone."""

    bundle: Bundle
    policy: Policy

    @property
    def training(self) -> Distributions:
        return self.bundle.reference.distributions

    @property
    def feature_count(self) -> int:
        """The features have the first tracks, in the order of the schema."""
        return len(self.bundle.schema.features)

    @property
    def prediction_track(self) -> int:
        """The prediction has the last track."""
        return len(self.bundle.reference.tracks.edges) - 1

    @property
    def group_tracks(self) -> slice:
        """A group's track only serves to measure its skew. Its members are what is tested."""
        return slice(self.feature_count, self.feature_count + len(self.bundle.schema.groups))

    @cached_property
    def scope_names(self) -> list[str | None]:
        return [None, RARE_SCOPE, *(part.name for part in self.bundle.manifest.slices)]

    @cached_property
    def alert_track(self) -> Array:
        """For each track, the track that its alerts go by. An aspect goes by its feature."""
        alert_track = np.arange(self.prediction_track + 1)
        for column, tracks in self.bundle.binner.aspect_tracks.items():
            alert_track[tracks] = column
        return alert_track

    @cached_property
    def chance_limit(self) -> float:
        """The deviance that unchanged traffic all but never reaches, in any scope or feature."""
        return g_test.chance_limit(
            constants.TESTS_PER_FALSE_FINDING * len(self.scope_names) * (self.feature_count + 1)
        )

    @property
    def confirmation_limit(self) -> float:
        """The lower limit for a test that only confirms what another test has found."""
        return self.chance_limit * constants.CONFIRMATION_SHARE

    @cached_property
    def tolerance_factors(self) -> Array:
        """The operator's multipliers, shape (tracks, FAMILIES + 1). The last is for steps."""
        names = [
            self.bundle.schema.names[track] if track < self.feature_count else None
            for track in self.alert_track.tolist()
        ]
        kinds = (*g_test.FAMILIES, "step")
        return np.array([[self.policy.tolerance(kind, name) for kind in kinds] for name in names])

    @cached_property
    def range_relief(self) -> Array:
        """The share of the seasonal allowance that each set of bins gets, shape (tracks, SETS)."""
        return np.where(self.bundle.binner.categorical[:, None], 1, g_test.range_relief())

    @cached_property
    def habits(self) -> Habits:
        return Habits.of(self.bundle)

    @cached_property
    def curves(self) -> AttributionCurves:
        return AttributionCurves(self.bundle)

    @cached_property
    def media(self) -> dict[int, AspectCurves]:
        """The images and texts, by column."""
        return {
            column: AspectCurves(self.bundle, column, self.confirmation_limit)
            for column in self.bundle.schema.media
        }

    def player_name(self, column: int) -> str:
        """A feature's name, or its group's if it is in one."""
        schema = self.bundle.schema
        return schema.players[schema.player_of[column]]
