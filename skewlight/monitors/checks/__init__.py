"""The checks that run after every block. To add one, write a file here and list it in `CHECKS`.

A check is a pure function. It takes the observation and the shifts that were detected in it, and
returns a `CheckResult`. It reads no database and no clock, and it changes none of its arguments.
Its thresholds go to `monitors/constants.py`. `predictions.py` is a short one to start from.

The checks that need explanations are listed in `traffic/sample_review.py` instead.
"""

from collections.abc import Callable, Sequence

from skewlight.monitors.checks import (
    media_features,
    predictions,
    rare_rate,
    tabular_features,
)
from skewlight.monitors.findings import CheckResult
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift

Check = Callable[[Observation, Sequence[Shift]], CheckResult]

CHECKS: tuple[Check, ...] = (
    tabular_features.check,
    media_features.check,
    predictions.check,
    rare_rate.check,
)
