"""Run Evidently or NannyML on saved windows of events: drift_peers.py PEER FOLDER.

Each peer needs its own environment, so this script imports nothing from the project. The folder
holds MODEL.reference.parquet and the windows MODEL.N.parquet. The last line of the output is a
JSON object that gives, for each window, the columns that the peer flags.

Both peers keep their default thresholds. Their drift tests leave nulls out, so each is also
asked about the share of nulls in every column.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import pandas as pd

_NULL_SUFFIX = " is null"


def evidently_detector(reference):
    """Return a function from a window to the names of the columns that Evidently flags."""
    from evidently import Report
    from evidently.metrics import ValueDrift

    def flagged_columns(window):
        # Evidently refuses a column that is all null. Its user would notice, so that is a flag.
        all_null = {name for name in window if window[name].isna().all()}
        with_nulls = [name for name in window if window[name].hasnans or reference[name].hasnans]

        def with_null_indicators(frame):
            indicators = frame[with_nulls].isna().astype(str).astype(object)
            return frame.drop(columns=list(all_null)).join(indicators.add_suffix(_NULL_SUFFIX))

        current = with_null_indicators(window)
        report = Report([ValueDrift(column=name) for name in current], include_tests=True)
        tests = report.run(current, with_null_indicators(reference)).dict()["tests"]
        return all_null | {
            test["metric_config"]["params"]["column"].removesuffix(_NULL_SUFFIX)
            for test in tests
            if test["status"] == "FAIL"
        }

    return flagged_columns


def nannyml_detector(reference):
    """Return a function from a window to the names of the columns that NannyML flags."""
    import nannyml

    # NannyML sets its thresholds from the reference's chunks, and asks for at least six.
    chunk_size = min(2000, len(reference) // 6)
    calculators = [
        calculator(column_names=list(reference), chunk_size=chunk_size).fit(reference)
        for calculator in (nannyml.UnivariateDriftCalculator, nannyml.MissingValuesCalculator)
    ]

    def flagged_columns(window):
        names = set()
        for calculator in calculators:
            results = calculator.calculate(window).filter(period="analysis").to_df()
            names |= {key[0] for key in results if key[-1] == "alert" and results[key].any()}
        return names

    return flagged_columns


DETECTORS = {"evidently": evidently_detector, "nannyml": nannyml_detector}


def read_window(path):
    frame = pd.read_parquet(path)
    text_columns = frame.columns.difference(frame.select_dtypes("number").columns)
    return frame.astype(dict.fromkeys(text_columns, object))


def main(peer, folder):
    # Both peers would otherwise report their use to their makers.
    os.environ |= {"NML_DISABLE_USAGE_LOGGING": "1", "DO_NOT_TRACK": "1"}
    warnings.simplefilter("ignore")
    columns_by_window = {}
    for reference_path in Path(folder).glob("*.reference.parquet"):
        flagged_columns = DETECTORS[peer](read_window(reference_path))
        for path in Path(folder).glob(reference_path.name.replace("reference", "[0-9]*")):
            columns_by_window[path.stem] = sorted(flagged_columns(read_window(path)))
    print(json.dumps(columns_by_window))


if __name__ == "__main__":
    main(*sys.argv[1:])
