"""Undoing a break in the ledger's rows."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from skewlight.analysis.impact.conditional import Conditional, equal_groups
from skewlight.analysis.impact.investigation import Investigation, with_codes_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.store.ledger.columns import to_rows

#: A lost value is stood in for by at most this many candidates.
CANDIDATES = 32
#: A row with a smaller chance of being affected is left as it is.
_LEAST_CHANCE = 0.005
#: The sound rows of the period itself are the best donors, if there are this many...
_FEWEST_CONCURRENT_DONORS = 400
_MOST_DONORS = 8_000
#: ...and if sound rows so rarely look affected that leaving those out does not bias them.
_MOST_HIDDEN_SHARE = 0.15


@dataclass(frozen=True)
class LostValues:
    columns: tuple[int, ...]
    #: Which values are lost, shape (rows, columns).
    is_lost: Array
    #: Values that they may have had, shape (candidates, columns).
    candidates: Array
    #: Shape (rows, candidates). Each row sums to 1.
    probabilities: Array

    def __getitem__(self, rows: Array | slice) -> "LostValues":
        return LostValues(
            self.columns, self.is_lost[rows], self.candidates, self.probabilities[rows]
        )


@dataclass(frozen=True)
class Repaired:
    """The rows of a table that a break may have affected."""

    #: Their indexes in the table.
    indexes: Array
    #: Each one's chance of having been affected.
    chances: Array
    faulty: Rows
    #: The values without the fault. Those that are lost stay as they arrived.
    sound: Rows
    lost: LostValues | None = None


class Repair(Protocol):
    @property
    def columns(self) -> tuple[int, ...]:
        """The features that it changes."""

    def apply(self, table: pa.Table) -> Repaired: ...


@dataclass(frozen=True)
class NoRepair:
    """For a server whose answers differ from the bundle's: its inputs are sound."""

    bundle: Bundle
    columns: tuple[int, ...] = ()

    def apply(self, table: pa.Table) -> Repaired:
        rows = to_rows(table, self.bundle.schema.features)
        return Repaired(np.arange(len(rows)), np.ones(len(rows)), rows, rows)


class DiagnosedRepair:
    def __init__(self, investigation: Investigation):
        self._normal = investigation.normal
        self._diagnoses = investigation.diagnoses
        faults = [diagnosis.fault for diagnosis in self._diagnoses]
        self.columns = tuple(column for fault in faults for column in fault.columns)
        self._lost_columns = tuple(fault.column for fault in faults if fault.loses_values)
        if self._lost_columns:
            self._fit_donors(investigation)

    def apply(self, table: pa.Table) -> Repaired:
        rows = with_codes_of(self._normal, table)
        by_fault = self._chances(rows)
        chances = by_fault.max(axis=0)
        # Faults that come together are taken to hit the same rows.
        is_hit = (by_fault >= chances / 2) & (chances >= _LEAST_CHANCE)
        values = rows.values.copy()
        is_lost = []
        may_differ = np.zeros(len(rows), bool)
        for diagnosis, hit in zip(self._diagnoses, is_hit, strict=True):
            fault = diagnosis.fault
            if fault.loses_values:
                is_lost.append(hit)
                may_differ |= hit
            else:
                arrived = rows.values[:, fault.columns]
                true = np.where(hit[:, None], fault.true_values(self._normal, rows), arrived)
                values[:, fault.columns] = true
                may_differ |= ((true != arrived) & ~(np.isnan(true) & np.isnan(arrived))).any(
                    axis=1
                )
        indexes = np.flatnonzero(may_differ)
        sound = rows.with_values(values[indexes])
        lost = None
        if is_lost:
            probabilities = self._conditional.probabilities[self._conditional.strata(sound)]
            mask = np.transpose(is_lost)[indexes]
            lost = LostValues(self._lost_columns, mask, self._candidates, probabilities)
        return Repaired(indexes, chances[indexes], rows[indexes], sound, lost)

    def _chances(self, rows: Rows) -> Array:
        """Shape (faults, rows)."""
        return np.array(
            [each.chances(each.likelihood_ratios(self._normal, rows)) for each in self._diagnoses]
        )

    def _fit_donors(self, investigation: Investigation) -> None:
        """Choose the candidates among the values of sound rows, and learn their probabilities."""
        chances = self._chances(investigation.sample).max(axis=0)
        is_sound = chances < _LEAST_CHANCE
        hidden_rows = (1 - chances[~is_sound]).sum()
        is_concurrent = is_sound.sum() >= max(
            _FEWEST_CONCURRENT_DONORS, hidden_rows / _MOST_HIDDEN_SHARE
        )
        donors = investigation.sample[is_sound] if is_concurrent else self._normal.rows
        donors = donors[:: -(-len(donors) // _MOST_DONORS)]
        values = donors.values[:, self._lost_columns]
        keys = _sort_keys(investigation.traffic.bundle, self._lost_columns, values)
        _, key_of_row, counts = np.unique(keys, return_inverse=True, return_counts=True)
        groups = equal_groups(counts, CANDIDATES)[key_of_row]
        sizes = np.bincount(groups)
        middles = np.argsort(keys, kind="stable")[np.cumsum(sizes) - (sizes + 1) // 2]
        self._candidates = values[middles]
        predictors = [column for column in self._normal.predictors if column not in self.columns]
        self._conditional = Conditional(donors, groups, len(sizes), predictors, bool(is_concurrent))


def _sort_keys(bundle: Bundle, columns: tuple[int, ...], values: Array) -> Array:
    """An order of the donors in which neighbours do about the same to the model's output."""
    if len(columns) == 1 and not bundle.schema.features[columns[0]].categorical:
        return values[:, 0]
    effects = np.zeros(len(values))
    for column, column_values in zip(columns, values.T, strict=True):
        bins = bundle.binner.bin_column(column, column_values)
        # The bin itself breaks ties, so that categories with the same mean effect stay apart.
        effects += bundle.reference.tracks.curves[column, bins, 0] + 1e-9 * bins
    return effects
