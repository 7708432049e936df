"""A contest's result in words, for the terminal and the pages alike."""

import math
from collections import Counter
from typing import Any

from skewlight.analysis.challenger.paired_metrics import FEWEST_LABELS
from skewlight.drawing import formats
from skewlight.monitors.wording import moment
from skewlight.quality.presentation import METRIC_TITLES

#: The summary speaks of these. Judging by all metrics would find a difference by chance.
_LEADING_METRICS = ("auc", "f1", "mae", "rmse")
#: Swapped decisions with less than this share of the overall coverage by labels are a biased few.
_FAIR_COVERAGE = 0.7


def summary(result: dict[str, Any]) -> str:
    share = formats.percent(result["swapped"] / result["events"])
    sentences = [
        f"The challenger differs on {result['swapped']:,} of {result['events']:,} predictions "
        f"({share})."
    ]
    for line in result["metrics"]:
        if line["metric"] in _LEADING_METRICS:
            verdict = {"challenger": "better", "champion": "worse", None: "not clearly different"}
            sentences.append(
                f"Its {METRIC_TITLES[line['metric']]} is {verdict[line['better']]}: "
                f"{formats.number(line['challenger'])} against {formats.number(line['champion'])}."
            )
    return " ".join(sentences)


def scope(result: dict[str, Any]) -> str:
    """Which versions were compared, and on which rows."""
    how = "in its shadow traffic" if result["basis"] == "shadow" else "by scoring the ledger"
    return (
        f"Version {result['challenger']} is compared with {result['model']} version "
        f"{result['champion']} {how}, from {formats.moment(result['from'])} to "
        f"{formats.moment(result['until'])} UTC. Labels that count: {result['labelled']:,}."
    )


def notes(result: dict[str, Any], counts: Counter[str], trained_until: float) -> list[str]:
    """What a reader must know before trusting the figures."""
    lines = []
    if counts["trained_on"]:
        lines.append(
            f"The challenger was trained on rows up to {moment(trained_until)}, so the labels of "
            f"{counts['trained_on']:,} predictions up to then are left out. Choose a start of your "
            "own to count them."
        )
    elif result["basis"] == "ledger" and result["metrics"] and trained_until == -math.inf:
        lines.append(
            "A model looks too good on rows that it was trained on. Make sure that this period "
            "begins after the challenger's training data end."
        )
    if counts["immature"]:
        lines.append(
            f"{counts['immature']:,} labels are left out, because other labels of their time are "
            "still coming."
        )
    if not result["metrics"]:
        lines.append(
            f"Quality needs {FEWEST_LABELS} predictions with a mature label, and there are "
            f"{result['labelled']:,}."
        )
    if counts["broken"]:
        lines.append(
            f"{counts['broken']:,} of the predictions were made while an input was broken."
        )
    coverage = result["labelled"] / result["events"]
    for swap in result["swaps"]:
        expected = coverage * swap["events"]
        if expected >= FEWEST_LABELS and swap["labelled"] < _FAIR_COVERAGE * expected:
            lines.append(
                f"Few of the swaps from {swap['champion']} to {swap['challenger']} have a "
                "label. If only one decision leads to an outcome, as an approval does, the "
                "figures cannot tell how the challenger would do on these."
            )
    return lines
