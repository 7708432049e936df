"""The status of models and their alerts, as people read them in a terminal."""

from collections.abc import Sequence
from typing import Any

from skewlight.cli.console import say, show_table
from skewlight.cli.quality_views import show_latest
from skewlight.drawing.formats import ago

_MOST_FEATURES = 15


def show_status(statuses: Sequence[dict[str, Any]], with_features: bool = True) -> None:
    names = [
        "model",
        "version",
        "stage",
        "health",
        "events",
        "rejected",
        "sampled",
        "explained",
        "pending",
    ]
    rows = [
        [f"{status[name]:,}" if isinstance(status[name], int) else status[name] for name in names]
        for status in statuses
    ]
    show_table(names, rows, range(4, 9))
    for status in statuses:
        _show_freshness(status)
    if any(status["rejected"] or status["rejected_without_model"] for status in statuses):
        say("`skewlight rejects` lists the messages that were set aside, with the reasons.")
    if statuses and statuses[0]["lost_offsets"]:
        say(f"{statuses[0]['lost_offsets']:,} offsets were gone from Kafka before they were read.")
    for status in statuses if with_features else ():
        if status["window"]:
            _show_window(status)
        if status["quality"]:
            show_latest(status["quality"])
        elif status["performance"] and status["performance"]["cohorts"]:
            _show_performance(status)


def show_run(statuses: Sequence[dict[str, Any]], seconds: float) -> None:
    """Show how a run on files has left its models."""
    show_status(statuses, with_features=False)
    pages = sum(status["pages"] for status in statuses)
    notices = sum(status["notices"] for status in statuses)
    say(f"Took {seconds:.1f} s. Unresolved pages: {pages}; notices: {notices}.")


def _show_freshness(status: dict[str, Any]) -> None:
    title = f"{status['model']} {status['version']}"
    if status["stage"] != "retired":
        last_event = status["last_event"] and f"last event {ago(status['last_event'])}"
        last_judged = status["last_judged"] and f"last judged {ago(status['last_judged'])}"
        say(f"{title}: {last_event or 'no event yet'}, {last_judged or 'never judged'}.")
    for problem in status["problems"]:
        say(f"{title}: {problem['cause']}", "bold red")
    if status["repeated"]:
        say(f"{title}: {status['repeated']:,} events were repeats, and changed nothing.")
    if status["old"]:
        say(f"{title}: {status['old']:,} events were old. They are kept, but raise no alerts.")
    if status["suppressed"]:
        say(f"{title}: {status['suppressed']:,} events were left out as erased or expired.")
    if status["deferred"]:
        say(f"{title}: {status['deferred']:,} events wait in the database to be counted.")


def _show_window(status: dict[str, Any]) -> None:
    window = status["window"]
    events = f"{window['events_in_window']:,} events up to {window['time'][:16]}"
    say(f"\n{status['model']} {status['version']}, the {events}:", "bold")
    sizes = ["skew", "drift", "influence", "training_influence"]
    shares = ["missing", "unseen", "out_of_range"]
    rows = [
        [
            name,
            *(f"{window[key][name]:.3f}" for key in sizes),
            *(f"{window[key][name]:.1%}" for key in shares),
        ]
        for name in sorted(window["skew"], key=window["skew"].get, reverse=True)[:_MOST_FEATURES]
    ]
    show_table(
        ["feature", *sizes[:3], "in training", *shares[:2], "out of range"], rows, range(1, 8)
    )
    say(
        f"Rare: {window['rare_rate']:.2%}, against {window['training_rare_rate']:.2%} in training. "
        f"NDCG of influence: {window['ndcg']:.3f}."
    )


def _show_performance(status: dict[str, Any]) -> None:
    def interval(figure: dict[str, float] | None) -> str:
        return "{value:.3g} ({low:.3g} to {high:.3g})".format(**figure) if figure else "-"

    performance = status["performance"]
    say(f"\n{status['model']} {status['version']} on mature labels, with 95% intervals:", "bold")
    rows = [
        [
            cohort["from"][:16],
            cohort["labelled"],
            *(interval(cohort.get(name)) for name in ("loss", "precision", "recall")),
        ]
        for cohort in performance["cohorts"]
    ]
    show_table(["from", "labelled", performance["loss_kind"], "precision", "recall"], rows, [1])
    if performance["unreadable_labels"]:
        say(f"{performance['unreadable_labels']:,} labels are not values that this model predicts.")


def _in_brief(finding: dict[str, Any]) -> str:
    """A related finding in a word or two, such as "age (rare)"."""
    notes = [finding["scope"]]
    if finding["feature"] and finding["kind"] != "skew":
        notes.append(finding["kind"])
    note = ", ".join(filter(None, notes))
    return str(finding["feature"] or finding["kind"]) + (f" ({note})" if note else "")


def show_alerts(alerts: Sequence[dict[str, Any]]) -> None:
    if not alerts:
        say("No alerts.")
    for alert in alerts:
        about = f" of {alert['feature']}" if alert["feature"] else ""
        skew = "" if alert["skew"] is None else f", skew {alert['skew']:.2g}"
        place = f"{alert['model']} {alert['version']}, at event {alert['events_seen']:,}{skew}"
        say(
            f"Alert {alert['id']}: {alert['severity']}, {alert['state']}: {alert['kind']}{about} "
            f"({place if alert['model'] else 'no single model'})",
            "bold red" if alert["severity"] == "page" else "bold",
        )
        say(alert["summary"])
        if examples := alert["details"].get("examples"):
            say(f"Example records: {', '.join(examples)}")
        for label, is_side_effect in ("With it", False), ("Side effects", True):
            related = [
                _in_brief(finding)
                for finding in alert["related"]
                if finding["side_effect"] == is_side_effect
            ]
            if related:
                more = f" and {len(related) - 8} more" if related[8:] else ""
                say(f"{label}: {', '.join(related[:8])}{more}")
        say()
