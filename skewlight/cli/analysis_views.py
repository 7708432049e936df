"""The analyses' results as people read them."""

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
    say(f"From {wording.answered(vars(answer))} to {answer.goal}:")
    for own in answer.found:
        changes = (f"{c.feature} from {shown(c.before)} to {shown(c.after)}" for c in own.changes)
        say(f"- {', '.join(changes)} gives {wording.answered(vars(own))}.")
        for pair in own.implausible:
            say(f"  The training data never has these values of {' and '.join(pair)} together.")
    if not answer.found:
        say(f"No way was found that changes at most {answer.most_changes} features.")
    if answer.fixed:
        say(f"Left alone: {', '.join(answer.fixed)}.")


def show_anchor(answer: "AnchorResult") -> None:
    say(f"If {answer}, then {answer.decision}." if answer.conditions else wording.NO_RULE)
    for name, own in ("Precision", answer.precision), ("Coverage", answer.coverage):
        say(f"{name}: {wording.share(vars(own))} ({percent(own.low)} to {percent(own.high)}).")
    if not answer.reached:
        say(f"No rule was found with a precision of {percent(answer.wanted_precision)}.")


def show_lime(answer: "LimeResult") -> None:
    rows = [
        [own.condition, signed(own.weight), number(own.deviation, 2), percent(own.chosen)]
        for own in answer.terms
    ]
    show_table(["condition", "weight", "spread over seeds", "chosen by"], rows, [1, 2, 3])
    say(wording.lime_quality(vars(answer)))


def show_similar(answer: "SimilarResult") -> None:
    for title, found in [
        ("Reviewed records", answer.reviewed),
        ("Other records", answer.unreviewed),
        ("Training rows", answer.training),
    ]:
        say(f"{title}:" + ("" if found else " none." + wording.NO_ROWS_KEPT * (found is None)))
        rows = [
            [
                *((own.record or {}).get(key) for key in ("id", "decision", "verdict")),
                own.label,
                number(own.distance, 2),
                ", ".join(f"{name} {shown(value)}" for name, value in own.differences.items()),
            ]
            for own in found or ()
        ]
        if rows:
            headers = ["id", "decision", "verdict", "label", "distance", "differs most in"]
            show_table(headers, [["" if c is None else c for c in row] for row in rows], [4])


def show_summary(summary: dict[str, Any]) -> None:
    of = f" of {summary['model']} {summary['version']}" if summary.get("model") else ""
    say(f"{summary['records']:,} records{of}.")
    for kind, (title, meaning, share) in wording.PICKS.items() if summary["records"] else ():
        say(f"\n{title}: {meaning}", "bold")
        rows = [
            [
                f"row {own['index'] + 1}" if "index" in own else (own["record"] or {}).get("id"),
                percent(own["share"]),
                ", ".join(f"{name} {signed(size)}" for name, size in own["reasons"].items()),
            ]
            for own in summary[kind]
        ]
        show_table(["record", share.lower(), "reasons"], rows, [1])


def show_report(report: dict[str, Any], written: Path | None) -> None:
    say(f"{report['model']} version {report['version']}: {wording.scope(report)}", "bold")
    importance = report["permutation_importance"]
    say(f"Influence on {wording.output(report)}, and the rise in {importance['measure']}:")
    rows = [
        [
            own["feature"],
            number(own["influence"]["value"]),
            wording.ends(own["influence"]),
            number(importance["rises"][own["feature"]]["value"]),
        ]
        for own in report["features"][:_MOST_FEATURES]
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
    first, second = comparison["first"], comparison["second"]
    say(f"\n{second} against {first}: the outcomes, and influences that differ", "bold")
    rows = [
        [
            wording.measure(report, own["measure"], own["feature"]),
            *(wording.figure(own[side]["value"], own["measure"]) for side in ("first", "second")),
            wording.ends(own["difference"], own["measure"], sign=True),
            "differs" * own["significant"],
        ]
        for own in comparison["differences"]
        if own["feature"] is None or (own["significant"] and own["measure"] == "influence")
    ]
    show_table(["", first, second, "difference, 95%", ""], rows[:_MOST_FEATURES], [1, 2, 3])
    if changed := comparison["changed_decisions"]:
        say(f"They decide differently on {percent(changed['value'])} of the rows.")
    for own in comparison["reversals"]:
        say(wording.reversal(report, comparison, own), "yellow")
