"""The detection step: from the counts up to the latest block to findings."""

from dataclasses import replace

from skewlight.monitors.checks import CHECKS
from skewlight.monitors.findings import Finding
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift_detection import find_shifts
from skewlight.monitors.state import DetectorState


def detect(observation: Observation) -> tuple[list[Finding], DetectorState]:
    """Run every check. Return the findings, and the state to carry over to the next block."""
    shifts, state = find_shifts(observation)
    findings: list[Finding] = []
    for check in CHECKS:
        result = check(replace(observation, state=state), shifts)
        findings += result.findings
        state = result.state or state
    return findings, state
