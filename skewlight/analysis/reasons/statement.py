"""The statement of reasons for one record: the reasons, and what they rest on.

The command line, the API, exports, the record's page and the notice all show what is made here.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict

import msgspec
import numpy as np

from skewlight.analysis.reasons.baselines import choose_contrast
from skewlight.analysis.reasons.overrides import find_override
from skewlight.analysis.reasons.sentences import Writer
from skewlight.audit.export import StoredRecord
from skewlight.bundle.bundle import Bundle
from skewlight.explainers.ranking import MOST_REASONS, Ranking
from skewlight.schema.rows import Rows
from skewlight.store.blobs import unpack_rows
from skewlight.workers.explaining import rank_record, reason_codes

#: These stand in for the reasons that someone may not see. A gap would give a protected value away.
_MOST_FURTHER_REASONS = 8


class Reason(TypedDict):
    #: The strongest of `features`.
    feature: str
    #: A name for the reason that programs can rely on.
    code: str
    text: str
    #: All the features that share the reason.
    features: list[str]


def state_reasons(
    bundle: Bundle, stored: StoredRecord, row: Rows, display_names: Mapping[str, str]
) -> dict[str, Any]:
    """Return the statement. `row` holds the record's values."""
    override = find_override(stored, bundle.output)
    if override and override["changes_decision"]:
        # Whatever the model holds against a person is not why a rule declined them.
        return {"reasons": [], "override": override, "baseline": None}
    record = stored.record
    output = bundle.output
    contrast = choose_contrast(bundle, unpack_rows([record.scores], ()), record.decision)
    ranking = rank_record(bundle, record, row, contrast.baseline, contrast.class_index)
    explanation = ranking.explanation[0]
    writer = Writer(bundle.schema, bundle.manifest.wording, display_names)
    reasons = _write_reasons(bundle, stored, ranking, writer)
    rival = contrast.class_index
    return {
        "reasons": reasons[:MOST_REASONS],
        "override": override,
        "baseline": explanation["baseline"],
        "baseline_source": "bundle" if contrast.baseline is None else "typical",
        "baseline_decision": None if rival is None else output.class_value(rival),
        "attributions": dict(
            zip(bundle.schema.players, ranking.attributions.tolist(), strict=True)
        ),
        "method": explanation["method"],
        "error": explanation["error"],
        "order_is_sure": ranking.is_sure,
        "further_reasons": reasons[MOST_REASONS:],
    }


def _write_reasons(
    bundle: Bundle, stored: StoredRecord, ranking: Ranking, writer: Writer
) -> list[Reason]:
    codes, reason_of = reason_codes(bundle)
    values = _values(stored, ranking)
    baselines = ranking.explanation.baselines.to_dicts()
    decision = bundle.output.classes[stored.record.decision] if bundle.output.classes else ""
    reasons = []
    for reason in ranking.order[: MOST_REASONS + _MOST_FURTHER_REASONS]:
        members = np.flatnonzero(reason_of == reason)
        strongest = bundle.schema.players[members[ranking.attributions[members].argmax()]]
        text = writer.reason(codes[reason], decision, strongest, values, baselines)
        features = [bundle.schema.players[member] for member in members]
        reasons.append(Reason(feature=strongest, code=codes[reason], text=text, features=features))
    return reasons


def _values(stored: StoredRecord, ranking: Ranking) -> dict[str, Any]:
    """The row as the model read it, and for each text the tokens that argue for the decision."""
    explanation = ranking.explanation[0]
    values: dict[str, Any] = ranking.explanation.rows.to_dicts()[0]
    for name, sent in msgspec.json.decode(stored.record.event)["features"].items():
        # The event may hold a number with more digits than a row does, or true for a 1.
        with suppress(TypeError, ValueError, OverflowError):
            if isinstance(sent, int | float) and np.isclose(values.get(name), float(sent)):  # type: ignore[arg-type]
                values[name] = sent
    totals = explanation.get("totals") or {}
    for name, tokens in (explanation.get("tokens") or {}).items():
        # A text is a reason only if its total argues for the decision.
        sign = np.sign(totals.get(name, 1))
        ranked = sorted(tokens, key=lambda token: -sign * token["attribution"])
        supporting = (token["token"] for token in ranked if sign * token["attribution"] > 0)
        values[name] = list(dict.fromkeys(supporting))
    return values
