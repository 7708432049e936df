"""Printing a new bundle's summary, and an explanation, for people to read in a terminal."""

import shlex
from typing import TYPE_CHECKING, Any

from rich.text import Text

from skewlight.analysis.wording import class_label
from skewlight.cli import media_views
from skewlight.cli.console import say, show_table
from skewlight.drawing import formats

if TYPE_CHECKING:
    from skewlight.bundle.bundle import Bundle

_LONGEST_VALUE = 60
_BAR_WIDTH = 20
_MOST_REASONS = 15
_MOST_FEATURES = 60


def shown(value: Any) -> str:
    """A feature's value, short enough for a table's cell."""
    if isinstance(value, dict) and "sha256" in value:
        return f"image {value['sha256'][:12]}"
    text = formats.shown(value)
    if len(text) > _LONGEST_VALUE:
        return text[: _LONGEST_VALUE - 3] + "..."
    return text or "empty"


def _shown_baseline(baselines: Any, name: str) -> str:
    rows = baselines if isinstance(baselines, list) else [baselines]
    values = list(dict.fromkeys(shown(row[name]) for row in rows if name in row))
    return ", ".join(values) if len(values) <= 2 else "several"


def _bar(share: float, style: str) -> Text:
    return Text("\u2588" * round(_BAR_WIDTH * share), style)


def _how_it_is_read(bundle: "Bundle") -> list[str]:
    output = bundle.output
    stopping = bundle.manifest.early_stopping
    lines = []
    if output.task == "binary":
        negative, positive = output.classes
        side = "at or above" if output.threshold_inclusive else "above"
        lines.append(
            f"The positive class is {positive}: explanations say what makes {positive} more "
            f"likely, and a probability {side} {output.threshold:.4g} decides for it. "
            f"For the other class, give --positive {shlex.quote(negative)}."
        )
    if output.positive_first:
        lines.append(
            f"In events, send the probability of {positive}, or both probabilities in the model's "
            f"order: {', '.join(output.model_classes)}."
        )
    if stopping:
        lines.append(
            f"The model was early-stopped, and is read with {stopping.describe(stopping.trees)}. "
            f"If your server uses {stopping.describe(stopping.other_trees)}, give "
            f"--trees {stopping.other_trees}."
        )
    return [*lines, *bundle.manifest.notes]


def _show_features(bundle: "Bundle") -> None:
    from skewlight.explainers.explanations import with_encoded_baselines

    groups = dict(bundle.schema.groups)
    features = {feature.name: feature for feature in bundle.schema.features}
    baselines = with_encoded_baselines(bundle.schema.features, bundle.manifest.baselines)
    ranked = sorted(bundle.manifest.influence.items(), key=lambda item: -item[1])
    largest = ranked[0][1] or 1
    rows = []
    for name, influence in ranked[:_MOST_FEATURES]:
        if name in groups:
            kind = f"group of {len(groups[name])}"
        elif features[name].categorical:
            kind = f"{len(features[name].categories):,} categories"
        else:
            kind = features[name].kind.replace("numeric", "number")
        baseline = "" if name in groups else _shown_baseline(baselines, name)
        rows.append([name, kind, baseline, f"{influence:.3g}", _bar(influence / largest, "blue")])
    show_table(["feature", "type", "baseline", "influence", ""], rows, [3])
    if len(ranked) > _MOST_FEATURES:
        left_out = len(ranked) - _MOST_FEATURES
        say(f"and {left_out} features of less influence, listed in manifest.json.")


def show_bundle(bundle: "Bundle") -> None:
    manifest = bundle.manifest
    output = bundle.output
    classes = f" of the classes {', '.join(output.model_classes[:12])}" if output.classes else ""
    say(f"Registered {bundle.name} version {bundle.version} in {bundle.folder}", "bold")
    say(f"A {output.task} model{classes}; {manifest.training_rows:,} training rows.")
    for line in _how_it_is_read(bundle):
        say(line)
    say(f"Explained by {manifest.method} on the {output.scale} scale.\n")
    _show_features(bundle)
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
        feature.name
        for feature in bundle.schema.features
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
    baseline = explanation["baseline"]
    largest = abs(ranked[0][1]) or 1
    rows = [
        [
            name,
            shown(values[name]) if name in values else "",
            _shown_baseline(baseline, name),
            f"{attribution:+.4g}",
            _bar(abs(attribution) / largest, "dark_orange" if attribution > 0 else "blue"),
        ]
        for name, attribution in ranked[:_MOST_REASONS]
    ]
    if rest := ranked[_MOST_REASONS:]:
        rows.append(
            [
                f"{len(rest)} others",
                "",
                "",
                f"{sum(attribution for _, attribution in rest):+.4g}",
                "",
            ]
        )
    subject = "" if explanation["class"] is None else f" of {class_label(explanation['class'])}"
    subject += f" against {explanation['against']}" if "against" in explanation else ""
    say(title, "bold")
    say(
        f"The {explanation['scale']}{subject} is {explanation['output']:.4g}, against "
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
    has_prediction = record["prediction"] is not None
    answer = shown(record["prediction"]) if has_prediction else class_label(record["decision"])
    show_explanation(f"{title}, served as {answer}", record, record["features"])
