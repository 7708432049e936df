"""`skewlight labels request`: drawing the predictions most worth labelling, and listing them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.quality import constants, label_choice
from skewlight.quality.calibration import thin
from skewlight.quality.cohorts import just_after
from skewlight.quality.expectation import expect
from skewlight.quality.history import QualityHistory
from skewlight.quality.reading import open_history, versions_with_predictions
from skewlight.quality.summary import MAX_RANKED_CLASSES
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.store import quality
from skewlight.store.database import Database
from skewlight.store.ledger import columns, context, parts
from skewlight.store.ledger.parts import Part
from skewlight.store.ledger.reading import Ledger
from skewlight.store.model_versions import StoredVersion
from skewlight.store.quality import LabelRequest
from skewlight.store.suppression import erased_rows


def request_labels(
    database: Database,
    count: int,
    model: str | None = None,
    version: str | None = None,
    since: float | None = None,
    until: float | None = None,
    seed: int | None = None,
    shared_bundles: Path | None = None,
) -> list[dict[str, Any]]:
    """Draw `count` predictions without a label, or all if there are fewer, and store the request.

    Returns a line for each, in the order in which they should be labelled.
    """
    if not 1 <= count <= constants.MAX_REQUESTED:
        raise SkewlightError(f"--count must be from 1 to {constants.MAX_REQUESTED:,}, not {count}.")
    chosen = _one_version(versions_with_predictions(database, model, version))
    history = open_history(database, chosen, shared_bundles=shared_bundles)
    since, until = _frame(history, since, until)
    request = _draw(history, count, since, until, np.random.default_rng(seed))
    with database.write() as transaction:
        number = quality.add_request(transaction, chosen.id, request)
    output = history.yardstick.output
    serials = request.serials[~request.were_labelled]
    probability_of = dict(
        zip(request.serials.tolist(), request.probabilities.tolist(), strict=True)
    )
    table = rows_with_serials(history, serials, ["id", "index", *history.tallier.columns(False)])
    return [
        {
            "id": event["id"],
            "probability": probability_of[serial],
            "request": number,
            "model": chosen.name,
            "version": chosen.version,
            **{key: event.get(key) for key in ("index", "time", "prediction", "decision")},
        }
        for serial, event in zip(
            table["serial"].to_pylist(), columns.to_events(table, (), output), strict=True
        )
    ]


def rows_with_serials(
    history: QualityHistory, serials: Array, names: list[str] | None = None
) -> pa.Table:
    """The ledger's rows in the order of `serials`, less any that are gone.

    `names` are the columns to read, and must include the id.
    """
    ledger = Ledger(history.database)
    wanted = pa.array(serials, pa.int64())
    ascending = np.sort(serials)
    with history.database.read() as transaction:
        listed = parts.overlapping(transaction, [history.version.id], "predictions")
    without_any = {
        part.id
        for part in listed
        if not np.ptp(np.searchsorted(ascending, [part.first_serial, part.last_serial + 1]))
    }
    names = names and ["serial", "time", *names]

    def read(part: Part) -> pa.Table:
        return ledger.read_where(part, "serial", lambda column: pc.is_in(column, wanted), names)

    tables = list(ledger.each_row_once(history.version.id, "predictions", read, without_any))
    if not tables:
        return pa.table({"serial": wanted[:0]})
    table = context.concat(tables)
    with history.database.read() as transaction:
        # An erasure may not have rewritten the ledger's files yet.
        table = table.filter(~erased_rows(transaction, table["id"]))
    return table.take(pc.index_in(wanted, table["serial"].combine_chunks()).drop_null())


def _one_version(versions: list[StoredVersion]) -> StoredVersion:
    """The live version, or else the newest."""
    if not versions:
        raise SkewlightError("The ledger has no predictions to label.")
    names = sorted({version.name for version in versions})
    if len(names) > 1:
        raise SkewlightError(f"The database has the models {quoted(names)}. Name one with --model.")
    return max(versions, key=lambda version: (version.stage == "live", version.id))


def _frame(
    history: QualityHistory, since: float | None, until: float | None
) -> tuple[float, float]:
    """The times to draw from. Without `since`, they start where the labels run out."""
    lowest = -math.inf if since is None else since
    highest = math.inf if until is None else until
    days = [day.tally for day in history.days.values()]
    days = [tally for tally in days if tally.latest >= lowest and tally.earliest < highest]
    if not days or lowest >= highest:
        raise SkewlightError("There are no predictions in that period.")
    end = min(highest, just_after(days[-1].latest))
    if since is not None:
        return max(since, days[0].earliest), end
    needy = [one for one in days if one.labelled < constants.FULL_COVERAGE * one.events] or days
    mature_until = history.maturity.until
    if needy[0].earliest <= mature_until < min(needy[-1].latest, end):
        return just_after(mature_until), end
    return needy[0].earliest, end


def _draw(
    history: QualityHistory, count: int, since: float, until: float, random: np.random.Generator
) -> LabelRequest:
    """One pass finds the rate at which `count` rows without a label are drawn. Another draws."""
    weigher = _Weigher(history, since, until)
    totals = np.zeros(2)
    greatest = np.zeros(0)
    for _, worths, is_labelled in weigher.chunks():
        totals += np.bincount(is_labelled, worths, 2)
        greatest = np.concatenate([greatest, worths[~is_labelled]])
        greatest = -np.partition(-greatest, count)[:count] if len(greatest) > count else greatest
    if not len(greatest):
        raise SkewlightError("Every prediction in that period has a label already.")
    rate = label_choice.rate_for(count, totals[0], greatest) * (1 + 1e-9)
    # Where nearly all rows have a label, the period is measured, and needs no sample of those.
    needs_sample = totals[1] < constants.FULL_COVERAGE * totals.sum()
    positions = random.random(2)
    drawn = []
    for serials, worths, is_labelled in weigher.chunks():
        for labelled in (False, True) if needs_sample else (False,):
            rows = np.flatnonzero(is_labelled == labelled)
            probabilities = np.minimum(rate * worths[rows], 1)
            picks, positions[int(labelled)] = label_choice.draw_systematically(
                probabilities, positions[int(labelled)]
            )
            drawn.append((serials[rows[picks]], probabilities[picks], is_labelled[rows[picks]]))
    serials, probabilities, were_labelled = map(np.concatenate, zip(*drawn, strict=True))
    order = random.permutation(len(serials))
    return LabelRequest(since, until, serials[order], probabilities[order], were_labelled[order])


class _Weigher:
    """Gives the rows of a period their worth. The first rows say what is typical of all."""

    def __init__(self, history: QualityHistory, since: float, until: float):
        calibration = history.yardstick.calibration
        if calibration is None:
            raise SkewlightError(
                f"Labels cannot be requested for a model of more than {MAX_RANKED_CLASSES} classes."
            )
        self._history = history
        self._calibration = calibration
        self._period = (since, until)
        with history.database.read() as transaction:
            self._last_serial = parts.head(transaction, history.version.id, "predictions")
        rows = next(history.scan(history.tallier.columns(True), since, until), None)
        if rows is None:
            raise SkewlightError("There are no predictions in that period.")
        scored = rows.scored(history.yardstick, *thin(rows.decisions, constants.ESTIMATED_ROWS))
        self._expectation = expect(history.yardstick.output, calibration, scored)

    def chunks(self) -> Iterator[tuple[Array, Array, Array]]:
        """The rows' serials, their worths, and whether they have labels."""
        history = self._history
        for rows in history.scan(history.tallier.columns(False), *self._period):
            worths = label_choice.worth(
                history.yardstick.output,
                self._calibration,
                self._expectation,
                rows.predictions,
                rows.decisions,
            )
            is_old = rows.serials <= self._last_serial
            yield rows.serials[is_old], worths[is_old], ~np.isnan(rows.labels[is_old])
