"""Models that break on demand. A file in the folder that SKEWLIGHT_TEST_TROUBLE names says how."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

#: No training row and no made-up example has a first feature this large.
LIVE_ONLY = 50.0
POISON = 77.0


def table(count, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 2)), columns=["a", "b"])


def steady(rows):
    return rows[:, 0] + rows[:, 1]


def troubled(rows):
    switch = Path(os.environ.get("SKEWLIGHT_TEST_TROUBLE", "."), "trouble")
    trouble = switch.read_text() if switch.exists() else ""
    is_live = (rows[:, 0] >= LIVE_ONLY).any()
    if trouble == "raises" or (trouble == "raises on live rows" and is_live):
        raise RuntimeError(f"a secret row: {rows[0]}")
    if trouble == "exits":
        raise SystemExit(3)
    while trouble == "hangs" and switch.exists():
        time.sleep(0.02)
    while (rows[:, 0] == POISON).any():
        pass
    return steady(rows)
