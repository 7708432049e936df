"""Printing the results of the analyses, for people to read in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from skewlight.analysis import wording
from skewlight.cli.console import say, show_table
from skewlight.drawing.formats import number, percent, shown, signed

if TYPE_CHECKING:
    from skewlight.analysis.decision.anchors import AnchorResult
    from skewlight.analysis.decision.counterfactuals import CounterfactualResult
    from skewlight.analysis.decision.lime import LimeResult
    from skewlight.analysis.examples.precedents import SimilarResult

_MOST_FEATURES = 20


def show_counterfactuals(answer: "CounterfactualResult") -> None:
    say(f"From {wording.answered(vars(answer))} to {wording.goal(answer.goal)}:")
    for counterfactual in answer.found:
        changes = (
            f"{change.feature} from {shown(change.before)} to {shown(change.after)}"
            for change in counterfactual.changes
        )
        say(f"- {', '.join(changes)} gives {wording.answered(vars(counterfactual))}.")
        for pair in counterfactual.implausible:
            say(f"  The training data never has these values of {' and '.join(pair)} together.")
    if not answer.found:
        say(f"No way was found that changes at most {answer.most_changes} features.")
    if answer.fixed:
        say(f"Left alone: {', '.join(answer.fixed)}.")


def show_anchor(answer: "AnchorResult") -> None:
    say(f"If {answer}, then {answer.decision}." if answer.conditions else wording.NO_RULE)
    for name, interval in ("Precision", answer.precision), ("Coverage", answer.coverage):
        ends = f"{percent(interval.low)} to {percent(interval.high)}"
        say(f"{name}: {wording.share(vars(interval))} ({ends}).")
    if not answer.reached:
        say(f"No rule was found with a precision of {percent(answer.wanted_precision)}.")


def show_lime(answer: "LimeResult") -> None:
    rows = [
        [term.condition, signed(term.weight), number(term.deviation, 2), percent(term.chosen)]
        for term in answer.terms
    ]
    show_table(["condition", "weight", "spread over seeds", "chosen by"], rows, [1, 2, 3])
    say(wording.lime_quality(vars(answer)))


def show_similar(answer: "SimilarResult") -> None:
    for title, neighbours in [
        ("Reviewed records", answer.reviewed),
        ("Other records", answer.unreviewed),
        ("Training rows", answer.training),
    ]:
        if neighbours is None:
            say(f"{title}: none.{wording.NO_ROWS_KEPT}")
        else:
            say(f"{title}:" if neighbours else f"{title}: none.")
        rows = [
            [
                *((neighbour.record or {}).get(key) for key in ("id", "decision", "verdict")),
                neighbour.label,
                number(neighbour.distance, 2),
                ", ".join(
                    f"{name} {shown(value)}" for name, value in neighbour.differences.items()
                ),
            ]
            for neighbour in neighbours or ()
        ]
        if rows:
            headers = ["id", "decision", "verdict", "label", "distance", "differs most in"]
            show_table(
                headers, [["" if cell is None else cell for cell in row] for row in rows], [4]
            )


def show_summary(summary: dict[str, Any]) -> None:
    owner = f" of {summary['model']} {summary['version']}" if summary.get("model") else ""
    say(f"{summary['records']:,} records{owner}.")
    for kind, (title, meaning, share) in wording.PICKS.items() if summary["records"] else ():
        say(f"\n{title}: {meaning}", "bold")
        rows = [
            [
                f"row {pick['index'] + 1}" if "index" in pick else (pick["record"] or {}).get("id"),
                percent(pick["share"]),
                ", ".join(f"{name} {signed(size)}" for name, size in pick["reasons"].items()),
            ]
            for pick in summary[kind]
        ]
        show_table(["record", share.lower(), "reasons"], rows, [1])


def show_report(report: dict[str, Any], written: Path | None) -> None:
    say(f"{report['model']} version {report['version']}: {wording.scope(report)}", "bold")
    importance = report["permutation_importance"]
    say(f"Influence on {wording.output(report)}, and the rise in {importance['measure']}:")
    rows = [
        [
            feature["feature"],
            number(feature["influence"]["value"]),
            wording.ends(feature["influence"]),
            number(importance["rises"][feature["feature"]]["value"]),
        ]
        for feature in report["features"][:_MOST_FEATURES]
    ]
    show_table(["feature", "influence", "95% interval", "when permuted"], rows, [1, 2, 3])
    for comparison in filter(None, (report["slices"], report["versions"])):
        _show_comparison(report, comparison)
    say()
    for line in wording.warning_lines(report["warnings"]):
        say(f"Warning: {line}", "yellow")
    if not report["warnings"]:
        say("No warnings.")
    say(f"The whole report is in {written}." if written else "--out FILE.html writes all of it.")


def _show_comparison(report: dict[str, Any], comparison: dict[str, Any]) -> None:
    first = comparison["first"]
    second = comparison["second"]
    say(f"\n{second} against {first}: the outcomes, and influences that differ", "bold")
    rows = [
        [
            wording.measure(report, difference["measure"], difference["feature"]),
            *(
                wording.figure(difference[side]["value"], difference["measure"])
                for side in ("first", "second")
            ),
            wording.ends(difference["difference"], difference["measure"], sign=True),
            "differs" if difference["significant"] else "",
        ]
        for difference in comparison["differences"]
        if difference["feature"] is None
        or (difference["significant"] and difference["measure"] == "influence")
    ]
    show_table(["", first, second, "difference, 95%", ""], rows[:_MOST_FEATURES], [1, 2, 3])
    if changed := comparison["changed_decisions"]:
        say(f"They decide differently on {percent(changed['value'])} of the rows.")
    for reversal in comparison["reversals"]:
        say(wording.reversal(report, comparison, reversal), "yellow")
