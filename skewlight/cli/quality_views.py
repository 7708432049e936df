"""Model quality and requests for labels, as people read them in a terminal."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from skewlight.cli.console import say, show_table
from skewlight.drawing.formats import moment, number, percent

Line = dict[str, Any]

#: A table of many periods has room for these metrics, or for the first of them that exist.
_LEADING_METRICS = ("auc", "f1", "precision", "recall", "accuracy", "mae", "rmse", "bias")
_MOST_COLUMNS = 4
#: Up to this many periods are shown with all their metrics.
_MOST_DETAILED_PERIODS = 3
_BASIS_WORDS = {"labels": "measured", "estimate": "ESTIMATE", "mixed": "ESTIMATE with labels"}


def show_quality(lines: Iterable[Line]) -> None:
    is_empty = True
    for (model, version), of_version in groupby(lines, itemgetter("model", "version")):
        is_empty = False
        cohorts = _by_cohort(of_version)
        say(f"\n{model} {version}, with 90% intervals", "bold")
        if len(cohorts) <= _MOST_DETAILED_PERIODS:
            for cohort in cohorts:
                _show_cohort(cohort)
        else:
            _show_cohorts(cohorts)
    if is_empty:
        say("The ledger has no predictions for this question.")


def show_latest(lines: Sequence[Line]) -> None:
    """The lines that `status` has for one version."""
    say(f"\n{lines[0]['model']} {lines[0]['version']}, quality with 90% intervals:", "bold")
    _show_cohorts(_by_cohort(lines))


def show_request(lines: Sequence[Line]) -> None:
    rows = [
        [
            line["id"] + (f" (index {line['index']})" if line["index"] else ""),
            moment(line["time"]),
            number(line["prediction"]) if isinstance(line["prediction"], float) else "",
            "" if line["decision"] is None else line["decision"],
            number(line["probability"]),
        ]
        for line in lines
    ]
    show_table(["id", "time", "prediction", "decision", "chance to be drawn"], rows, [2, 4])
    say(
        f"Label these {len(lines):,} in this order. Send the labels as usual, or give them on the "
        "Quality page. `skewlight quality` then corrects its estimate."
    )


def _by_cohort(lines: Iterable[Line]) -> list[list[Line]]:
    """Periods of one batch can have the same times. So a repeated metric also starts a cohort."""
    cohorts: list[dict[str, Line]] = []
    for _, run in groupby(lines, itemgetter("from", "until", "segment", "basis")):
        cohorts.append({})
        for line in run:
            if line["metric"] in cohorts[-1]:
                cohorts.append({})
            cohorts[-1][line["metric"]] = line
    return [list(cohort.values()) for cohort in cohorts]


def _interval(line: Line) -> str:
    if line["value"] is None:
        return "-"
    return f"{number(line['value'])} ({number(line['low'])} to {number(line['high'])})"


def _with_margin(line: Line) -> str:
    """A short form of the interval, with its longer side."""
    if line["value"] is None:
        return "-"
    margin = max(line["high"] - line["value"], line["value"] - line["low"])
    if line["metric"] in ("mae", "rmse", "bias"):
        return f"{number(line['value'])} ±{number(margin, 2)}"
    return f"{line['value']:.3f} ±{margin:.3f}"


def _basis(cohort: Sequence[Line]) -> str:
    return _BASIS_WORDS[cohort[0]["basis"]] if cohort[0]["covers"] else "none"


def _show_cohort(cohort: Sequence[Line]) -> None:
    first = cohort[0]
    segment = f", {first['column']} {first['segment']}" if first["column"] else ""
    say(
        f"\n{moment(first['from'])} to {moment(first['until'])}{segment}: "
        f"{first['events']:,} events, {percent(first['labelled'] / first['events'])} labelled."
    )
    if first["covers"]:
        say(f"The figures cover {first['covers']}.")
    if first["note"]:
        say(first["note"], "yellow")
    rows = [
        [line["metric"], _interval(line), number(line["validation"])]
        for line in cohort
        if first["covers"] or line["value"] is not None or line["validation"] is not None
    ]
    if rows:
        show_table(["metric", _basis(cohort) if first["covers"] else "value", "validation"], rows)


def _show_cohorts(cohorts: Sequence[Sequence[Line]]) -> None:
    validation = {line["metric"]: line["validation"] for cohort in cohorts for line in cohort}
    names = [name for name in _LEADING_METRICS if name in validation][:_MOST_COLUMNS]
    column = cohorts[0][0]["column"]
    names = names[:-1] if column else names
    rows = []
    for cohort in cohorts:
        first = cohort[0]
        intervals = {line["metric"]: _with_margin(line) for line in cohort}
        rows.append(
            [
                moment(first["from"]).removesuffix(" 00:00"),
                *([first["segment"]] if column else []),
                f"{first['events']:,}",
                percent(first["labelled"] / first["events"]),
                _basis(cohort).replace(" with labels", "+"),
                *(intervals.get(name, "-") for name in names),
            ]
        )
    headers = ["from", *([column] if column else []), "events", "labelled", "basis", *names]
    if any(validation[name] is not None for name in names):
        blanks = [""] * (len(headers) - len(names) - 1)
        rows.append(["validation", *blanks, *(number(validation[name]) for name in names)])
    show_table(headers, rows, [len(headers) - len(names) - 3, len(headers) - len(names) - 2])
    notes = [cohort[0]["note"] for cohort in cohorts if cohort[0]["basis"] != "mixed"]
    if any(cohort[0]["basis"] == "mixed" for cohort in cohorts):
        notes.append("ESTIMATE+ is an estimate that requested labels have corrected.")
    for note in dict.fromkeys(filter(None, notes)):
        say(note, "yellow")
    say("`skewlight quality --json` has every metric, and says which rows each one covers.")
