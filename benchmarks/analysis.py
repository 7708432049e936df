"""Counterfactuals, anchors and LIME beside dice-ml, anchor-exp and lime, on the demo's model.

The same code judges both sides' answers, on the real training rows. The first call on each side
is not timed. Skewlight prepares part of its work in that call; the part `first-calls` times it.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import Ridge

import skewlight
from benchmarks import analysis_peers
from benchmarks.analysis_peers import Condition
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.measuring import relative_errors, timed_call
from harness.running import cli
from skewlight.analysis.inputs.space import space_of
from skewlight.demo.flights import CATEGORIES, FEATURES, NUMBERS

_REPORT_ROWS = 100_000


class Contestant(NamedTuple):
    name: str
    #: A function from one row to an answer. Only this is timed.
    ask: Callable
    #: The rows to ask about, in the form that `ask` takes.
    rows: list | np.ndarray
    #: A function from all the answers to the table's cells about their quality.
    judge: Callable


def time_answers(ask, rows):
    """Return the answers and their times in milliseconds, after one untimed call."""
    ask(rows[0])
    answers, seconds = zip(*(timed_call(ask, row) for row in rows), strict=True)
    return answers, 1e3 * np.array(seconds)


def race(title, quality_headers, contestants):
    """Print each contestant's times and quality. Skewlight must come first."""
    rows = []
    medians = []
    for contestant in contestants:
        answers, times = time_answers(contestant.ask, contestant.rows)
        medians.append(np.median(times))
        speed = [f"{medians[-1]:,.1f}", f"{times.max():,.0f}", f"{medians[-1] / medians[0]:.1f}x"]
        rows.append([contestant.name, *speed, *contestant.judge(answers)])
    print_table([title, "Median ms", "Longest", "Ours is", *quality_headers], rows)


def counterfactuals(bundle, model, records, matrix):
    def judge(answers):
        """Each answer is a matrix of counterfactuals. A changed category is a distance of 1."""
        valid_changes = [
            candidates[model.decisions(candidates) != model.decisions(row[None])] - row
            for row, candidates in zip(matrix, answers, strict=True)
        ]
        distances = np.abs(np.vstack(valid_changes)) / model.training_matrix.std(axis=0)
        is_changed = distances > 1e-4
        distances[:, : len(CATEGORIES)] = is_changed[:, : len(CATEGORIES)]
        return [
            f"{len(distances) / (3 * len(matrix)):.0%}",
            f"{is_changed.sum(axis=1).mean():.2f}",
            f"{distances.sum(axis=1).mean():.2f}",
        ]

    def to_matrix(answer):
        rows = [counterfactual.features for counterfactual in answer.found]
        return model.to_matrix(pd.DataFrame(rows, columns=FEATURES))

    ask = partial(skewlight.counterfactuals, bundle)
    contestants = [
        Contestant("Skewlight", ask, records, lambda answers: judge(map(to_matrix, answers)))
    ]
    for name, method, settings in [
        ("100 random draws", "random", {"sample_size": 100, "random_seed": 0}),
        ("1,000 random draws", "random", {"random_seed": 0}),
        ("genetic", "genetic", {}),
    ]:
        peer = analysis_peers.dice_peer(model, method, **settings)
        contestants.append(Contestant(f"dice-ml, {name}", peer, matrix, judge))
    race("Three counterfactuals", ["Valid", "Changes", "Distance (sd)"], contestants)


def measure_anchor(model, row, conditions):
    """Return an anchor's precision, its coverage and its number of features.

    The precision is measured on training rows whose values are drawn again to meet the conditions.
    """
    random = np.random.default_rng(1)
    training = model.training_matrix
    samples = training[random.integers(len(training), size=20_000)]
    is_covered = np.ones(len(training), bool)
    columns = {condition.column for condition in conditions}
    for column in columns:
        low = max(condition.low for condition in conditions if condition.column == column)
        high = min(condition.high for condition in conditions if condition.column == column)
        is_inside = (low <= training[:, column]) & (training[:, column] <= high)
        is_covered &= is_inside
        allowed_values = training[is_inside, column] if is_inside.any() else row[column, None]
        is_outside = (samples[:, column] < low) | (samples[:, column] > high)
        samples[is_outside, column] = random.choice(allowed_values, is_outside.sum())
    precision = np.mean(model.decisions(samples) == model.decisions(row[None]))
    return precision, is_covered.mean(), len(columns)


def anchors(bundle, model, records, matrix):
    def judge(answers):
        measures = list(map(partial(measure_anchor, model), matrix, answers))
        precisions, coverages, feature_counts = np.transpose(measures)
        return [
            f"{precisions.mean():.1%}",
            f"{np.mean(precisions >= 0.94):.0%}",
            f"{coverages.mean():.3%}, {np.median(coverages):.3%}",
            f"{feature_counts.mean():.1f}",
        ]

    def convert(condition):
        column = FEATURES.index(condition.feature)
        if condition.low is None and condition.high is None:
            frame = pd.DataFrame([records[0] | {condition.feature: condition.equals}])
            value = model.to_matrix(frame)[0, column]
            return Condition(column, value, value)
        low = -np.inf if condition.low is None else condition.low
        high = np.inf if condition.high is None else condition.high
        return Condition(column, low, high)

    def judge_ours(answers):
        return judge([list(map(convert, answer.conditions)) for answer in answers])

    contestants = [Contestant("Skewlight", partial(skewlight.anchor, bundle), records, judge_ours)]
    for discretizer in "quartile", "decile":
        peer = analysis_peers.anchor_peer(model, discretizer)
        contestants.append(Contestant(f"anchor-exp, {discretizer}s", peer, matrix, judge))
    headers = ["Precision", "At 94% or more", "Coverage: mean, median", "Features"]
    race("An anchor", headers, contestants)


def true_lime_weights(model, matrix, bin_edges, missing_is_a_bin):
    """Return the weights that LIME tends to, by fitting it on very many real training values."""
    random = np.random.default_rng(1)
    positions = random.integers(len(model.training_matrix), size=(400_000, len(FEATURES)))
    samples = np.take_along_axis(model.training_matrix, positions, axis=0)
    is_missing = np.take_along_axis(model.training_is_missing, positions, axis=0)
    logits = model.logits(samples)
    weights = []
    for row in matrix:
        in_same_bin = samples == row
        for column, edges in enumerate(bin_edges, len(CATEGORIES)):
            sample_bins = np.searchsorted(edges, samples[:, column])
            in_same_bin[:, column] = sample_bins == np.searchsorted(edges, row[column])
        if missing_is_a_bin:
            in_same_bin &= ~is_missing
        # This is lime's default kernel, whose width is 0.75 times the root of the feature count.
        kernel = np.exp(-(~in_same_bin).sum(axis=1) / (2 * 0.75**2 * len(FEATURES)))
        weights.append(Ridge().fit(in_same_bin.astype(float), logits, kernel).coef_)
    return np.array(weights)


def lime(bundle, model, records, matrix):
    """The two sides bin numbers a little differently, so each is judged on its own bins."""
    variables = {variable.name: variable for variable in space_of(bundle).variables}
    our_edges = [variables[name].edges(4) for name in NUMBERS]
    our_truth = true_lime_weights(model, matrix, our_edges, missing_is_a_bin=True)
    numbers = model.training_matrix[:, len(CATEGORIES) :]
    peer_edges = np.percentile(numbers, [25, 50, 75], axis=0).T
    peer_truth = true_lime_weights(model, matrix, peer_edges, missing_is_a_bin=False)

    def judge(weights, truth=peer_truth):
        return [f"{relative_errors(np.array(weights), truth).mean():.1%}"]

    def to_weights(answer):
        weight_by_feature = {term.feature: term.weight for term in answer.terms}
        return [weight_by_feature[name] for name in FEATURES]

    def judge_ours(answers):
        return judge(list(map(to_weights, answers)), our_truth)

    peer = analysis_peers.lime_peer(model)

    def mean_of_five(row):
        return np.mean([peer(row) for _ in range(5)], axis=0)

    ask = partial(skewlight.lime, bundle, terms=len(FEATURES))
    contestants = [
        Contestant("Skewlight, 5 seeds", ask, records, judge_ours),
        Contestant("lime, 1 seed", peer, matrix, judge),
        Contestant("lime, 5 seeds", mean_of_five, matrix, judge),
    ]
    race("LIME", ["Error of the weights"], contestants)


def first_calls(demo_folder, records):
    """Time each question on a bundle whose model is compiled, but that has answered nothing."""
    warm_bundle = skewlight.load(demo_folder / "bundle")
    rows = []
    for question in skewlight.counterfactuals, skewlight.anchor, skewlight.lime:
        question(warm_bundle, records[0])
        fresh_bundle = skewlight.load(demo_folder / "bundle")
        fresh_bundle.adopt(warm_bundle.explainer)
        _, seconds = timed_call(question, fresh_bundle, records[0])
        rows.append([question.__name__, f"{1e3 * seconds:.0f}", ""])
    url = f"sqlite:///{demo_folder / 'skewlight.db'}"
    _, times = time_answers(partial(skewlight.similar, warm_bundle, db=url), records)
    rows.append(["similar, in the demo's log", f"{times.max():.0f}", f"{np.median(times):.0f}"])
    print_table(["Question", "First or longest, ms", "Median"], rows)


def report(demo_folder, training):
    training[:_REPORT_ROWS].to_parquet(demo_folder / "rows.parquet")
    inputs = {
        f"{_REPORT_ROWS:,} rows": "rows.parquet --label cancelled --time time --compare origin=JFK",
        "The demo's audit log": "",
    }
    rows = []
    for title, arguments in inputs.items():
        words = f"report bundle {arguments} --out report.html".split()
        _, seconds = timed_call(cli, *words, cwd=demo_folder)
        rows.append([title, f"{seconds:.1f}"])
    print_table(["`skewlight report`, from start to HTML", "Seconds"], rows)


def main():
    races = {race.__name__: race for race in (counterfactuals, anchors, lime)}
    parts = [*races, "first-calls", "report"]
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--records", type=int, default=20, help="flagged flights, drawn at random")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    demo_folder = work_folder(options) / "demo"
    if not demo_folder.exists():
        cli("demo", "--no-serve", "--dir", "demo", cwd=demo_folder.parent)
    bundle = skewlight.load(demo_folder / "bundle")
    training = pd.read_parquet(demo_folder / "training.parquet")
    threshold = bundle.output.threshold
    model = analysis_peers.NumpyFlightModel(demo_folder / "model.keras", training, threshold)
    predictions = bundle.predict(training)
    assert np.allclose(expit(model.logits(model.training_matrix)), predictions, atol=1e-3)

    # A reviewer asks about flagged records. The peers take no missing values, so these have none.
    flagged = training[predictions >= threshold][FEATURES].dropna()
    chosen = flagged.sample(options.records, random_state=0)
    records = chosen.to_dict("records")
    for name in options.parts:
        if name in races:
            races[name](bundle, model, records, model.to_matrix(chosen))
        elif name == "first-calls":
            first_calls(demo_folder, records)
        else:
            report(demo_folder, training)


if __name__ == "__main__":
    main()
