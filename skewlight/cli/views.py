"""Results as people read them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.text import Text

from skewlight.cli import media_views
from skewlight.cli.console import say, show_table

if TYPE_CHECKING:
    from skewlight.bundle.bundle import Bundle

_LONGEST_VALUE = 60
_BAR_WIDTH, _MOST_REASONS, _MOST_FEATURES = 20, 15, 60


def shown(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return f"image {value['sha256'][:12]}"
    if isinstance(value, str | list | tuple | dict) and not 0 < len(str(value)) <= _LONGEST_VALUE:
        return str(value)[: _LONGEST_VALUE - 3] + "..." if value else "empty"
    return (
        "missing" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    )


def _shown_baseline(baselines: Any, name: str) -> str:
    rows = baselines if isinstance(baselines, list) else [baselines]
    values = list(dict.fromkeys(shown(row[name]) for row in rows if name in row))
    return ", ".join(values) if len(values) <= 2 else "several"


def _bar(share: float, style: str) -> Text:
    return Text("\u2588" * round(_BAR_WIDTH * share), style)


def show_bundle(bundle: "Bundle") -> None:
    from skewlight.explainers.explanations import with_encoded

    manifest, output, groups = bundle.manifest, bundle.output, dict(bundle.schema.groups)
    features = {feature.name: feature for feature in bundle.schema.features}
    ranked = sorted(manifest.influence.items(), key=lambda item: -item[1])

    def row(name: str, influence: float) -> list[Any]:
        if name in groups:
            kind, baseline = f"group of {len(groups[name])}", ""
        else:
            kind = (
                f"{len(features[name].categories):,} categories"
                if features[name].categorical
                else features[name].kind.replace("numeric", "number")
            )
            baseline = _shown_baseline(
                with_encoded(bundle.schema.features, manifest.baselines), name
            )
        return [
            name,
            kind,
            baseline,
            f"{influence:.3g}",
            _bar(influence / (ranked[0][1] or 1), "blue"),
        ]

    classes = f" of the classes {', '.join(output.classes[:12])}" if output.classes else ""
    say(f"Registered {bundle.name} version {bundle.version} in {bundle.folder}", "bold")
    say(f"A {output.task} model{classes}; {manifest.training_rows:,} training rows.")
    say(f"Explained by {manifest.method} on the {output.scale} scale.\n")
    show_table(
        ["feature", "type", "baseline", "influence", ""],
        [row(*own) for own in ranked[:_MOST_FEATURES]],
        [3],
    )
    if len(ranked) > _MOST_FEATURES:
        say(
            f"and {len(ranked) - _MOST_FEATURES} features of less influence, listed in "
            "manifest.json."
        )
    for column in bundle.schema.media:
        say(media_views.how_it_is_read(bundle.schema.features[column]))
    rate = bundle.reference.distributions.rates[1]
    say(
        f"\nRare, and always audited: {manifest.rarity.describe(output)}; {rate:.2%} of the "
        "training rows."
    )
    if rate == 0:
        say(
            "No training row is predicted as rare. If you act on a lower probability, give it as "
            "--threshold."
        )
    refusing = [
        name
        for name, feature in features.items()
        if not (feature.takes_missing and feature.takes_unseen)
    ]
    if refusing:
        listed = ", ".join(refusing[:5]) + (
            f" and {len(refusing) - 5} more" if len(refusing) > 5 else ""
        )
        say(
            f"The model takes no missing or unseen value in {listed}; the baseline's stands in for "
            "one."
        )
    say(f"Digest: {bundle.digest}")


def show_explanation(title: str, explanation: dict[str, Any], values: dict[str, Any]) -> None:
    totals = explanation.get("totals") or explanation["attributions"]
    ranked = sorted(totals.items(), key=lambda item: -abs(item[1]))
    baseline, largest = explanation["baseline"], abs(ranked[0][1]) or 1
    rows = [
        [
            name,
            shown(values[name]) if name in values else "",
            _shown_baseline(baseline, name),
            f"{share:+.4g}",
            _bar(abs(share) / largest, "dark_orange" if share > 0 else "blue"),
        ]
        for name, share in ranked[:_MOST_REASONS]
    ]
    if rest := ranked[_MOST_REASONS:]:
        rows.append([f"{len(rest)} others", "", "", f"{sum(share for _, share in rest):+.4g}", ""])
    of = "" if explanation["class"] is None else f" of class {explanation['class']}"
    of += f" against {explanation['against']}" if "against" in explanation else ""
    say(title, "bold")
    say(
        f"The {explanation['scale']}{of} is {explanation['output']:.4g}, against "
        f"{explanation['baseline_output']:.4g} at the baseline."
    )
    show_table(["feature", "value", "baseline", "attribution", ""], rows, [3])
    media_views.show_details(explanation)
    bound = "" if explanation["converged"] else ", which misses the bound"
    say(f"Method {explanation['method']}; estimated error {explanation['error']:.1%}{bound}.")
    if explanation["substituted"]:
        say(f"The baseline's value stood in for {', '.join(explanation['substituted'])}.")
    say()


def show_record(record: dict[str, Any]) -> None:
    title = f"Record {record['id']} ({record['reason']}) of {record['time']}"
    show_explanation(
        f"{title}, served as {shown(record['prediction'])}", record, record["features"]
    )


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
        [f"{own[n]:,}" if isinstance(own[n], int) else own[n] for n in names] for own in statuses
    ]
    show_table(names, rows, range(4, 9))
    if any(own["rejected"] or own["rejected_without_model"] for own in statuses):
        say("`skewlight rejects` lists the messages that were set aside, with the reasons.")
    if statuses and statuses[0]["lost_offsets"]:
        say(f"{statuses[0]['lost_offsets']:,} offsets were gone from Kafka before they were read.")
    for own in statuses if with_features else ():
        if own["window"]:
            _show_window(own)
        if own["performance"] and own["performance"]["cohorts"]:
            _show_performance(own)


def _show_window(status: dict[str, Any]) -> None:
    window = status["window"]
    events = f"{window['events_in_window']:,} events up to {window['time'][:16]}"
    say(f"\n{status['model']} {status['version']}, the {events}:", "bold")
    sizes, shares = (
        ["skew", "drift", "influence", "training_influence"],
        ["missing", "unseen", "out_of_range"],
    )
    rows = [
        [
            name,
            *(f"{window[key][name]:.3f}" for key in sizes),
            *(f"{window[key][name]:.1%}" for key in shares),
        ]
        for name in sorted(window["skew"], key=window["skew"].get, reverse=True)[:_MOST_REASONS]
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
            own["from"][:16],
            own["labelled"],
            *(interval(own.get(name)) for name in ("loss", "precision", "recall")),
        ]
        for own in performance["cohorts"]
    ]
    show_table(["from", "labelled", performance["loss_kind"], "precision", "recall"], rows, [1])
    if performance["unreadable_labels"]:
        say(f"{performance['unreadable_labels']:,} labels are not values that this model predicts.")


def _in_brief(finding: dict[str, Any]) -> str:
    notes = [finding["scope"], finding["feature"] and finding["kind"] != "skew" and finding["kind"]]
    note = ", ".join(filter(None, notes))
    return str(finding["feature"] or finding["kind"]) + (f" ({note})" if note else "")


def show_alerts(alerts: Sequence[dict[str, Any]]) -> None:
    if not alerts:
        say("No alerts.")
    for alert in alerts:
        about = f" of {alert['feature']}" if alert["feature"] else ""
        skew = "" if alert["skew"] is None else f", skew {alert['skew']:.2g}"
        say(
            f"Alert {alert['id']}: {alert['severity']}, {alert['state']}: {alert['kind']}{about} "
            f"({alert['model']} {alert['version']}, at event {alert['events_seen']:,}{skew})",
            "bold red" if alert["severity"] == "page" else "bold",
        )
        say(alert["summary"])
        if examples := alert["details"].get("examples"):
            say(f"Example records: {', '.join(examples)}")
        if alert["related"]:
            related = [_in_brief(own) for own in alert["related"]]
            say(
                f"With it: {', '.join(related[:8])}"
                + (f" and {len(related) - 8} more" if related[8:] else "")
            )
        say()
