"""Evidently or NannyML at its defaults, in its own environment: PEER FOLDER.

The folder holds MODEL.reference.parquet and MODEL.N.parquet. Prints, for each window, whether
the peer flags any column, and whether it flags half of them.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import pandas as pd


def evidently_flags(reference):
    from evidently import Report
    from evidently.presets import DataDriftPreset

    def flags(window):
        try:
            return (
                Report([DataDriftPreset()])
                .run(window, reference)
                .dict()["metrics"][0]["value"]["share"]
            )
        except ValueError:
            # It refuses a column that is all null, which its user would notice.
            return 1.0

    return flags


def nannyml_flags(reference):
    import nannyml

    size = min(2000, len(reference) // 6)
    calculator = nannyml.UnivariateDriftCalculator(
        column_names=list(reference), chunk_size=size
    ).fit(reference)

    def flags(window):
        calculator.result = None
        result = calculator.calculate(window).filter(period="analysis").to_df()
        return float(result.xs("alert", axis=1, level=2).any().mean())

    return flags


def read(path):
    frame = pd.read_parquet(path)
    return frame.astype(
        dict.fromkeys(frame.columns.difference(frame.select_dtypes("number").columns), object)
    )


if __name__ == "__main__":
    # Both would otherwise report their use to their makers.
    os.environ |= {"NML_DISABLE_USAGE_LOGGING": "1", "DO_NOT_TRACK": "1"}
    warnings.simplefilter("ignore")
    found = {}
    for path in Path(sys.argv[2]).glob("*.reference.parquet"):
        flags = {"evidently": evidently_flags, "nannyml": nannyml_flags}[sys.argv[1]](read(path))
        for window in path.parent.glob(path.name.replace("reference", "[0-9]*")):
            found[window.stem] = flags(read(window))
    print(json.dumps(found))
