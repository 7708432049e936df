"""Test whether a mismatch comes from early stopping: the server uses other trees than the bundle.

This reads stored events and runs the model. So it is not a check, but a step after the checks.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from skewlight.bundle import storage
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.envelopes import open_envelope
from skewlight.consumer.events import EventDecoder
from skewlight.models.imports import import_modules
from skewlight.models.loading import open_untouched
from skewlight.models.untouched.base import UntouchedModel
from skewlight.monitors import constants
from skewlight.monitors.checks.mismatch import UNKNOWN_CAUSE, agrees, find_mismatch
from skewlight.monitors.findings import Finding
from skewlight.monitors.observation import Observation

log = logging.getLogger(__name__)

#: Gives the stored events that have these ids.
EventReader = Callable[[Sequence[str]], list[bytes]]


def name_cause(finding: Finding, observation: Observation, read_events: EventReader) -> Finding:
    """Name early stopping in a mismatch that it explains. Return any other finding as it is."""
    bundle = observation.model.bundle
    stopping = bundle.manifest.early_stopping
    if not stopping or not finding.summary.endswith(UNKNOWN_CAUSE):
        return finding
    mismatch = find_mismatch(observation, classes_only=False)
    assert mismatch
    events = read_events(mismatch.differing.ids[-constants.CAUSE_TRIAL_ROWS :].tolist())
    if not _is_other_reading(bundle, events, mismatch.tolerance):
        return finding
    cause = (
        f"The model was early-stopped. The bundle uses {stopping.describe(stopping.trees)}, "
        f"but the server uses {stopping.describe(stopping.other_trees)}. Register the model "
        f"with --trees {stopping.other_trees}, or change the server."
    )
    return replace(finding, summary=finding.summary.removesuffix(UNKNOWN_CAUSE) + cause)


def _is_other_reading(bundle: Bundle, events: list[bytes], tolerance: float) -> bool:
    output = bundle.output
    decoder = EventDecoder(bundle.schema.features, output)
    logged, _ = decoder.decode(list(map(open_envelope, events)), np.zeros(len(events)))
    if not len(logged.rows):
        return False
    try:
        answers = _other_reading(bundle).predict(logged.rows.to_pandas())[:, -output.width :]
    except Exception as error:
        # A monitor's host need not have the model's library, and the alert must go out anyway.
        log.warning("Cannot try the other reading of %s: %s", bundle.name, error)
        return False
    return agrees(1 - answers if output.positive_first else answers, logged.served, tolerance)


@lru_cache(maxsize=constants.CACHED_TRIAL_MODELS)
def _other_reading(bundle: Bundle) -> UntouchedModel:
    manifest = bundle.manifest
    assert manifest.early_stopping
    storage.verify_files(bundle.folder, manifest)
    import_modules(manifest.imports)
    file = replace(manifest.model, trees=manifest.early_stopping.other_trees)
    untouched = open_untouched(file, bundle.folder)
    assert untouched
    return untouched
