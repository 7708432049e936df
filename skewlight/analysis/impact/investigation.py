"""From an alert to its faults and their period, by reading the ledger.

The diagnosis needs to know where the break began, and the exact beginning needs the diagnosis. So
the two take turns, starting from the alert's rough time.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.analysis.impact import period
from skewlight.analysis.impact.diagnosis import Diagnosis, diagnose, fitted_share
from skewlight.analysis.impact.normal import FEWEST_NORMAL_ROWS, Normal, rows_like_training
from skewlight.analysis.impact.segments import find_segment
from skewlight.analysis.impact.suspicion import Suspicion
from skewlight.analysis.impact.traffic import BEGINNING, Position, Traffic, is_before
from skewlight.schema.rows import Rows, concatenate
from skewlight.store import alerts, lineage, quality
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import to_rows

#: A diagnosis compares this many rows before the break with this many after. Rows further away
#: have drifted more.
_COMPARED_ROWS = 4_000
#: An alert's own time may be late. So at first, this share of the rows before it is not trusted.
_DOUBTED_SHARE = 0.25
#: An alert dates a break by blocks, and so is rarely late by more rows than this.
_ALERT_ERROR_ROWS = 500
_ALERT_ERROR_SEGMENT_ROWS = 100
#: The end of a fault is searched for row by row between this many sampled rows on each side.
_END_MARGIN_ROWS = 100


@dataclass(frozen=True)
class Investigation:
    #: It has the segment to which the break is confined, if there is one.
    traffic: Traffic
    normal: Normal
    #: The first is about the alert's own feature.
    diagnoses: tuple[Diagnosis, ...]
    #: The first affected row, and the place after the last one.
    start: Position
    stop: Position
    has_ended: bool
    #: A sample of the period's rows, with the same codes as `normal.rows`.
    sample: Rows


def investigate(traffic: Traffic, suspicion: Suspicion) -> Investigation | None:
    """The result is None if the ledger has no rows of the alert's time."""
    traffic = traffic.within(suspicion.segment)
    later, count = traffic.sample(suspicion.since, suspicion.stop)
    if later is None:
        return None
    first_look = _Look(traffic, suspicion, later, suspicion.since, is_first=True)
    rough = first_look.diagnose(suspicion.columns[0])
    start = Position.of(first_look.table, first_look.first_affected(rough))

    look = _Look(traffic, suspicion, first_look.table, start, is_first=False)
    head = look.diagnose(suspicion.columns[0])
    if not head.is_known and rough.is_known and rough.fault.complexity < 1:
        # A later change may hide what was clear when the alert was raised.
        look = first_look
        head = rough
    ratios = head.likelihood_ratios(look.normal, look.rows)
    first = look.first_affected(head)
    last = period.last_affected(ratios[first:], head.share)
    inside = slice(first, None if last is None else first + last + 1)

    names = [look.rows.features[column].name for column in suspicion.columns]
    if suspicion.segment is None:
        segment = find_segment(traffic.bundle.manifest, look.table[inside], ratios[inside], names)
        if segment:
            return investigate(traffic, replace(suspicion, segment=segment))

    stop = suspicion.stop
    if last is not None:
        is_thinned = count > len(later)
        stop = look.stop_after(head, first + last, is_thinned)
    sample = look.rows[inside]
    diagnoses = [replace(head, share=fitted_share(ratios[inside]))]
    for column in suspicion.columns[1:]:
        repaired = {column for each in diagnoses for column in each.fault.columns}
        if column not in repaired:
            companion = diagnose(look.normal, sample[:_COMPARED_ROWS], column)
            if companion.is_known and repaired.isdisjoint(companion.fault.columns):
                diagnoses.append(companion)
    start = Position.of(look.table, first)
    return Investigation(
        traffic, look.normal, tuple(diagnoses), start, stop, last is not None, sample
    )


def with_codes_of(normal: Normal, table: pa.Table) -> Rows:
    """A table's rows, in which a category that training lacked has the same code as in `normal`."""
    rows = to_rows(table, normal.rows.features)
    return concatenate([normal.rows[:0], rows]) if normal.rows.unseen or rows.unseen else rows


class _Look:
    """The rows on both sides of a supposed `start`. `later` has those from there on."""

    def __init__(
        self,
        traffic: Traffic,
        suspicion: Suspicion,
        later: pa.Table,
        start: Position,
        is_first: bool,
    ):
        self._traffic = traffic
        later = later.filter(~is_before(later, start))
        before = traffic.latest(suspicion.earliest, start, _COMPARED_ROWS)
        #: The rows among which the break may have begun, in order.
        self.table = later if before is None else context.concat([before, later])
        normal_table = _normal_rows(traffic, suspicion, start)
        if normal_table is not None and is_first:
            normal_table = normal_table[: int(len(normal_table) * (1 - _DOUBTED_SHARE))]

        features = traffic.bundle.schema.features
        rows = to_rows(self.table, features)
        training = rows_like_training(traffic.bundle)
        if normal_table is None:
            self.rows = rows
            normal_rows = rows.with_values(training)
        else:
            both = concatenate([to_rows(normal_table, features), rows])
            self.rows = both[len(normal_table) :]
            normal_rows = both[: len(normal_table)]
        self.normal = Normal(normal_rows, training, suspicion.columns, normal_table is not None)

        first = len(self.table) - len(later)
        self._last_seen = max(int(is_before(self.table, suspicion.seen).sum()) - 1, first)
        before_alert = int(is_before(self.table, suspicion.since).sum())
        error_rows = _ALERT_ERROR_ROWS if traffic.segment is None else _ALERT_ERROR_SEGMENT_ROWS
        self._unlikely_before = max(before_alert - error_rows, 0)
        if is_first:
            seen = self.rows[first : self._last_seen + 1]
            self._compared = seen[:: -(-len(seen) // _COMPARED_ROWS)]
        else:
            self._compared = self.rows[first : first + _COMPARED_ROWS]

    def diagnose(self, column: int) -> Diagnosis:
        diagnosis = diagnose(self.normal, self._compared, column)
        ratios = diagnosis.likelihood_ratios(self.normal, self._compared)
        last = period.last_affected(ratios, diagnosis.share)
        if last is None:
            return diagnosis
        # The sound rows after a short fault would make it seem to hit only a share of the rows.
        shorter = diagnose(self.normal, self._compared[: last + 1], column)
        return shorter if shorter.is_known or not diagnosis.is_known else diagnosis

    def first_affected(self, diagnosis: Diagnosis) -> int:
        """The index in `table` of the first affected row."""
        ratios = diagnosis.likelihood_ratios(self.normal, self.rows[: self._last_seen + 1])
        return period.first_affected(ratios, diagnosis.share, self._unlikely_before)

    def stop_after(self, diagnosis: Diagnosis, last: int, is_thinned: bool) -> Position:
        """The place after the fault's last row, given the last affected row of the sample."""
        table = self.table
        while is_thinned:
            margins = np.clip([last - _END_MARGIN_ROWS, last + _END_MARGIN_ROWS], 0, len(table) - 1)
            closer, count = self._traffic.sample(*(Position.of(table, int(row)) for row in margins))
            if closer is None:
                break
            ratios = diagnosis.likelihood_ratios(self.normal, with_codes_of(self.normal, closer))
            exact = period.last_affected(ratios, diagnosis.share)
            if exact is None:
                break
            table = closer
            last = exact
            is_thinned = count > len(closer)
        return Position.of(table, last).next()


def _normal_rows(traffic: Traffic, suspicion: Suspicion, stop: Position) -> pa.Table | None:
    """The latest normal rows. A segment that is new, such as an app's version, borrows others'.

    A model's version that is new carries on from the one before, if that had the same features.
    """
    stretches = [(traffic, suspicion.normal_since, stop)]
    stretches += [(traffic, *stretch) for stretch in suspicion.earlier_normal]
    if predecessor := _sound_predecessor(traffic, suspicion):
        stretches.append((predecessor, BEGINNING, stop))
    for source, start, end in stretches:
        for segment in dict.fromkeys([traffic.segment, None]):
            table = source.within(segment).latest(start, end, _COMPARED_ROWS)
            if table and len(table) >= FEWEST_NORMAL_ROWS:
                return table
    return None


def _sound_predecessor(traffic: Traffic, suspicion: Suspicion) -> Traffic | None:
    """The traffic of the version before, unless the feature ever had an alert there."""
    bundle = traffic.bundle
    with traffic.database.read() as transaction:
        earlier = lineage.earlier_versions(transaction, traffic.model_id)
        if not earlier:
            return None
        kinds = {
            name: feature["kind"]
            for name, feature in quality.read_features(transaction, earlier[-1].id).items()
        }
        rows = alerts.read_resolved(transaction, earlier[-1].id)
        rows += alerts.read_unresolved(transaction, earlier[-1].id)
    suspect = bundle.schema.names[suspicion.columns[0]]
    was_broken = any(
        alert.head.feature == suspect and alert.cause == "break"
        for alert in map(TrackedAlert.from_row, rows)
    )
    if was_broken or any(kinds.get(each.name) != each.kind for each in bundle.schema.features):
        return None
    return Traffic.until_now(traffic.database, earlier[-1].id, bundle)
