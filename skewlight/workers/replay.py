"""Explaining stored records again and comparing the results, as `skewlight audit replay` does.

A seal shows that a record was not changed. A replay shows that its explanation is what the bundle
computes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skewlight.audit import export, given_reasons
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.events import EventDecoder
from skewlight.explainers import details
from skewlight.explainers.explanations import Explanations
from skewlight.explainers.ranking import MOST_REASONS
from skewlight.schema.errors import SkewlightError
from skewlight.store import images, model_versions
from skewlight.store.blobs import unpack_rows
from skewlight.store.catalog import open_bundle
from skewlight.store.database import Database
from skewlight.store.explained_records import RecordRow
from skewlight.store.listings import Selection
from skewlight.tables.columns import to_rows
from skewlight.workers.explaining import explain_records, rank_record, reason_codes, row_of

#: How much 32-bit arithmetic on another device may change the numbers, relative to their size.
_ROUNDING_TOLERANCE = 1e-3
#: This avoids a division by zero when all attributions are zero.
_SMALLEST_SIZE = 1e-12


def replay(
    database: Database, selection: Selection, shared: Path | None
) -> Iterator[dict[str, Any]]:
    """For each selected record, yield how far a new explanation is from the stored one.

    `shared` is the shared folder of bundles, if there is one.
    """
    selected = [stored for _, page in export.pages(database, selection) for stored in page]
    if not selected:
        raise SkewlightError(
            f"No explained record has the id {selection.id!r}. It may not have been sampled, may "
            "still be pending, or was erased."
        )
    bundles = {}
    for record, model, entries in selected:
        if model.id not in bundles:
            with database.read() as transaction:
                [version] = model_versions.read(transaction, id=model.id)
            bundles[model.id] = open_bundle(version, shared)
        bundle = bundles[model.id]
        replayed = _explain_again(database, bundle, record)
        comparison = _compare(bundle, record, replayed)
        statement = given_reasons.read(entries, "reasons")
        if statement and statement["baseline"] is not None:
            comparison["reasons_match"] = _reasons_match(database, bundle, record, statement)
            comparison["matches"] &= comparison["reasons_match"]
        yield {
            "model": model.name,
            "version": model.version,
            "id": record.event_id,
            "index": record.item,
            **comparison,
        }


def _explain_again(database: Database, bundle: Bundle, record: RecordRow) -> Explanations:
    decoder = EventDecoder(bundle.schema.features, bundle.output)
    with database.read() as transaction:
        stored_images = images.of_records(transaction, [record])
    try:
        return explain_records(bundle, decoder, [record], stored_images)
    except ValueError as error:
        raise SkewlightError(f"Record {record.event_id!r} cannot be replayed: {error}") from error


def _reasons_match(
    database: Database, bundle: Bundle, record: RecordRow, statement: dict[str, Any]
) -> bool:
    """Whether the reasons that were given are the strongest against the stated baseline.

    Reasons whose strengths differ by less than their errors may have changed places.
    """
    baseline = None
    if statement["baseline_source"] != "bundle":
        baseline = to_rows([statement["baseline"]], bundle.schema.features)
    rival = statement["baseline_decision"]
    rival_index = None if rival is None else bundle.output.class_index(str(rival))
    ranking = rank_record(bundle, record, row_of(database, bundle, record), baseline, rival_index)
    codes, reason_of = reason_codes(bundle)
    strengths = dict(zip(codes, np.bincount(reason_of, ranking.attributions), strict=True))
    given = [strengths.get(reason["code"], -np.inf) for reason in statement["reasons"]]
    expected = [strengths[codes[reason]] for reason in ranking.order[:MOST_REASONS]]
    missing = [0.0] * MOST_REASONS
    share = _ROUNDING_TOLERANCE + float(ranking.explanation.error[0])
    return np.allclose(
        (given + missing)[:MOST_REASONS],
        (expected + missing)[:MOST_REASONS],
        atol=share * np.abs(ranking.attributions).sum(),
    )


def _compare(bundle: Bundle, record: RecordRow, replayed: Explanations) -> dict[str, Any]:
    """Compare outputs and attributions.

    `distance` is the L1 distance between the attributions, relative to the stored ones' size.
    The two are `identical` if only rounding separates them. They also count as a match if the
    distance is within their error estimates, because rounding on another device can decide
    whether an explanation is refined once more.
    """
    stored, new = _attribution_vectors(bundle, record, replayed)
    size = max(float(np.abs(stored).sum()), _SMALLEST_SIZE)
    distance = float(np.abs(new - stored).sum() / size)
    outputs_agree = np.allclose(
        [record.output, record.baseline_output],
        [float(replayed.output[0]), float(replayed.baseline_output[0])],
        rtol=_ROUNDING_TOLERANCE,
        atol=_ROUNDING_TOLERANCE * size,
    )
    allowed_distance = _ROUNDING_TOLERANCE + record.error + float(replayed.error[0])
    return {
        "matches": bool(outputs_agree and distance <= allowed_distance),
        "identical": bool(outputs_agree and distance <= _ROUNDING_TOLERANCE),
        "distance": distance,
        "output": record.output,
        "replayed_output": float(replayed.output[0]),
    }


def _attribution_vectors(
    bundle: Bundle, record: RecordRow, replayed: Explanations
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the stored and the new attributions: one for each feature, pixel and token."""
    stored = unpack_rows([record.attributions], ())
    new = replayed.attributions[0]
    if not record.detail:
        return stored, new
    # The new details are packed first, so that they are rounded as the stored ones were.
    (new_detail,) = replayed.packed_details(bundle.schema)
    stored = np.r_[stored, details.flat(record.detail)]
    new = np.r_[new, details.flat(new_detail)]
    if len(new) != len(stored):
        # They cannot be compared. The negated vector gives a distance of 2, a clear mismatch.
        return stored, -stored
    return stored, new
