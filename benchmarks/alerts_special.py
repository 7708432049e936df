"""Alerts in three special cases.

healthy   Millions of unchanged events. They are drawn again and again from shuffled rows.
wide      A synthetic table of 300 correlated features.
labelled  Faults that are brief, slow, or visible only through labels.
"""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks import datasets, faults
from benchmarks.alerts_random import MODELS
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.labels import feed_with_labels
from benchmarks.training import shuffled_case, trained_bundle
from harness.pipeline import pipeline

_CHUNK_EVENTS = 50_000
#: The healthy events that come before each change.
_WIDE_HEALTHY_EVENTS = 20_000
_LABELLED_HEALTHY_EVENTS = 50_000
#: `load_table` gives this name to adult's column "hours-per-week".
_HOURS = "x12"


def healthy(options, work):
    chunk_count = math.ceil(options.events / len(MODELS) / _CHUNK_EVENTS)
    rows = []
    for model_index, (table_name, kind) in enumerate(MODELS):
        model = f"{table_name}-{kind}"
        bundle, _, live = shuffled_case(table_name, kind, options.data, work)
        random = np.random.default_rng(model_index)
        predictions = bundle.predict(live.features)
        with pipeline(bundle) as run:
            for _ in range(chunk_count):
                positions = random.integers(len(live), size=_CHUNK_EVENTS)
                run.feed(live.features.iloc[positions], served=predictions[positions])
            pages = run.pages()
            notice_count = len(run.alerts()) - len(pages)
        rows.append([model, chunk_count * _CHUNK_EVENTS, len(pages), notice_count])
        for page in pages:
            print(f"- {model}: {page['summary']}")
    rows.append(["All", *np.sum([row[1:] for row in rows], axis=0)])
    print_table(["Unchanged traffic", "Events", "Pages", "Notices"], rows)


def _correlated_table(row_count, seed):
    """Make 300 features in groups of forty that share a factor, and a label that is seldom 1."""
    # The coefficients have a fixed seed, so that every table comes from the same population.
    coefficients = 0.025 + 0.015 * np.random.default_rng(0).normal(size=300)
    random = np.random.default_rng(seed + 1)
    factors = random.normal(size=(row_count, 8))
    values = 0.7 * factors[:, np.arange(300) // 40] + 0.7 * random.normal(size=(row_count, 300))
    scores = values @ coefficients + 0.3 * factors[:, 0] * factors[:, 1]
    labels = random.random(row_count) < 1 / (1 + np.exp(7 - scores))
    features = pd.DataFrame(values.round(3)).add_prefix("x")
    return datasets.Table(features, pd.Series(labels.astype(int)))


def _describe_page(page, healthy_events):
    subject = f"{page['kind']} of {page['feature']}" if page["feature"] else page["kind"]
    return f"{subject}, after {page['events_seen'] - healthy_events:,}"


def wide(options, work):
    training = _correlated_table(100_000, seed=0)
    bundle = trained_bundle(work / "wide", "network", training, flagged_share=0.002)
    influence = bundle.manifest.influence
    strongest_features = sorted(influence, key=influence.get)[-5:]

    def default_one_group(rows):
        return rows.assign(**{f"x{index}": 0.0 for index in range(80, 120)})

    def null_in_top_scores(rows):
        predictions = bundle.predict(rows)
        rows = rows.copy()
        rows.loc[predictions >= np.quantile(predictions, 0.995), strongest_features] = np.nan
        return rows

    cases = [
        ("none", 100_000, lambda rows: rows),
        ("forty features defaulted", 60_000, default_one_group),
        ("five null in the top 0.5%", 60_000, null_in_top_scores),
    ]
    results = []
    for seed, (name, event_count, change) in enumerate(cases, 1):
        rows = _correlated_table(event_count, seed).features
        clean_rows = rows[_WIDE_HEALTHY_EVENTS:]
        changed_rows = change(clean_rows)
        with pipeline(bundle) as run:
            pages = run.feed(rows[:_WIDE_HEALTHY_EVENTS]).feed(changed_rows).pages()
        harm = faults.measure_harm(bundle, clean_rows, changed_rows)
        results.append(
            [
                name,
                f"{event_count:,}",
                f"{harm.output_change:.3f}",
                f"{harm.flipped_share:.0%}",
                len(pages),
                _describe_page(pages[0], _WIDE_HEALTHY_EVENTS) if pages else "-",
            ]
        )
    print_table(["Change, 300 features", "Events", "Harm", "Flipped", "Pages", "First"], results)


def most_harmful_even_swap(bundle, training, live):
    """Among the pairs of equally common categories, find the one whose swap does most harm.

    Return the swap as an argument for `DataFrame.replace`, and its harm.
    """
    candidates = []
    for feature in training.categorical_names:
        counts = training.features[feature].value_counts()
        for first, second in pairwise(counts.index):
            if counts[second] >= 0.95 * counts[first]:
                swap = {feature: {first: second, second: first}}
                harm = faults.measure_harm(bundle, live.features, live.features.replace(swap))
                candidates.append((swap, harm.output_change))
    return max(candidates, key=lambda candidate: candidate[1])


def labelled(options, work):
    """Run on adult, which is a tuning table. Every event gets a label."""
    bundle, training, live = shuffled_case("adult", "trees", options.data, work)
    swap, swap_harm = most_harmful_even_swap(bundle, training, live)

    # Each change takes a chunk of rows, and the rows' positions since the change began.
    def hours_in_minutes(rows, positions):
        return rows.assign(**{_HOURS: rows[_HOURS].where(positions >= 200, rows[_HOURS] * 60)})

    def age_rises(rows, positions):
        return rows.assign(age=(rows.age + positions / 30_000).round())

    changes = {
        "none": lambda rows, positions: rows,
        f"{swap} (harm {swap_harm:.3f})": lambda rows, positions: rows.replace(swap),
        "hours in minutes for 200 events": hours_in_minutes,
        "age rises by a year every 30,000 events": age_rises,
    }
    random = np.random.default_rng(0)
    chunk_events = _CHUNK_EVENTS // 2
    results = []
    for name, change in changes.items():
        with pipeline(bundle) as run:
            for start in range(-_LABELLED_HEALTHY_EVENTS, options.labelled_events, chunk_events):
                chunk = live.take(random.integers(len(live), size=chunk_events))
                rows = chunk.features
                if start >= 0:
                    rows = change(rows, start + np.arange(chunk_events))
                feed_with_labels(run, rows, (chunk.labels == ">50K").astype(int), f"{start}:")
                if run.pages():
                    break
            pages = [_describe_page(page, _LABELLED_HEALTHY_EVENTS) for page in run.pages()]
        results.append([name, "; ".join(pages) or "none"])
    print_table(["Change, with labels", "Pages"], results)


def main():
    parts = {part.__name__: part for part in (healthy, wide, labelled)}
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--events", type=int, default=10_000_000, help="of healthy traffic")
    parser.add_argument("--labelled-events", type=int, default=500_000, help="after each change")
    options = parser.parse_args()
    work = work_folder(options)
    for name in options.parts:
        parts[name](options, work)


if __name__ == "__main__":
    main()
