"""Long healthy traffic, 300 correlated features, and faults that need labels or patience."""

import json

import numpy as np
import pandas as pd

from benchmarks import datasets, faults
from benchmarks.alerts_random import MODELS, prepare
from harness.pipeline import pipeline

_CHUNK = 50_000


def healthy(options, work):
    rows, each = [], -(-options.events // len(MODELS) // _CHUNK) * _CHUNK
    for index, (name, kind) in enumerate(MODELS):
        bundle, _, pool = prepare(name, kind, options, work)
        random, served = np.random.default_rng(index), bundle.predict(pool.features)
        with pipeline(bundle) as run:
            for _ in range(each // _CHUNK):
                chosen = random.integers(len(served), size=_CHUNK)
                run.feed(pool.features.iloc[chosen], served=served[chosen])
            pages = run.pages()
            rows.append([f"{name}-{kind}", each, len(pages), len(run.alerts()) - len(pages)])
        for page in pages:
            print(f"- {name}-{kind}: {page['summary']}")
    rows.append(["All", *np.sum([row[1:] for row in rows], axis=0)])
    datasets.print_table(["Unchanged traffic", "Events", "Pages", "Notices"], rows)


def _correlated(count, seed):
    """Features in groups of forty that share a factor, and a label that is seldom 1."""
    shape, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    factors = random.normal(size=(count, 8))
    values = 0.7 * factors[:, np.arange(300) // 40] + 0.7 * random.normal(size=(count, 300))
    score = values @ (0.025 + 0.015 * shape.normal(size=300)) + 0.3 * factors[:, 0] * factors[:, 1]
    labels = random.random(count) < 1 / (1 + np.exp(7 - score))
    return datasets.Table(
        pd.DataFrame(values.round(3)).add_prefix("x"), pd.Series(labels.astype(int))
    )


def wide(options, work):
    bundle = datasets.bundle_for(work / "wide", "network", _correlated(100_000, 0), flagged=0.002)
    group = [f"x{j}" for j in range(80, 120)]
    strongest = sorted(bundle.manifest.influence, key=bundle.manifest.influence.get)[-5:]

    def defaulted(rows):
        return rows.assign(**dict.fromkeys(group, 0.0))

    def top_scores(rows):
        rows, served = rows.copy(), bundle.predict(rows)
        rows.loc[served >= np.quantile(served, 0.995), strongest] = np.nan
        return rows

    results = []
    changes = {
        "none": None,
        "forty features defaulted": defaulted,
        "five null in the top 0.5%": top_scores,
    }
    for seed, (name, change) in enumerate(changes.items(), 1):
        rows = _correlated(100_000 if change is None else 60_000, seed).features
        faulty = change(rows[20_000:]) if change else rows[20_000:]
        with pipeline(bundle) as run:
            pages = run.feed(rows[:20_000]).feed(faulty).pages()
        moved, flipped = faults.harm(bundle, rows[20_000:], faulty)
        first = (
            f"{pages[0]['feature'] or pages[0]['kind']}, after {pages[0]['events_seen'] - 20_000:,}"
            if pages
            else "-"
        )
        results.append(
            [name, f"{len(rows):,}", f"{moved:.3f}", f"{flipped:.0%}", len(pages), first]
        )
    datasets.print_table(
        ["Change, 300 features", "Events", "Harm", "Flipped", "Pages", "First"], results
    )


def patient(options, work):
    """Every event is labelled, and 1% of the common ones are explained."""
    bundle, trained, pool = prepare("adult", "trees", options, work)
    random, results = np.random.default_rng(0), []
    # Of the pairs that are equally common, the one whose swap does most harm.
    swaps = [
        (name, {one: other, other: one})
        for name in trained.categories
        for counts in [trained.features[name].value_counts()]
        for one, other in zip(counts.index, counts.index[1:], strict=False)
        if counts[other] >= 0.95 * counts[one]
    ]
    name, swap = max(
        swaps,
        key=lambda own: faults.harm(bundle, pool.features, pool.features.replace(dict([own])))[0],
    )
    hours = "x12"

    def spike(rows, start):
        return rows.assign(
            **{hours: rows[hours].where((start > 0) | (rows.index >= 200), rows[hours] * 60)}
        )

    changes = {
        "none": (None, lambda rows, start: rows),
        f"{' and '.join(swap)} swapped": (name, lambda rows, start: rows.replace({name: swap})),
        "hours in minutes for 200 events": (hours, spike),
        "age slides a year every 30,000 events": (
            "age",
            lambda rows, start: rows.assign(age=(rows.age + (start + rows.index) / 30_000).round()),
        ),
    }
    for label, (feature, change) in changes.items():
        with pipeline(bundle) as run:
            for start in range(-_CHUNK, 500_000, _CHUNK // 2):
                chosen = pool.take(random.integers(len(pool.labels), size=_CHUNK // 2))
                run.feed(
                    change(chosen.features, start) if start >= 0 else chosen.features,
                    prefix=f"{start}:",
                )
                lines = (
                    json.dumps({"id": f"{start}:{i}", "label": int(y == ">50K")})
                    for i, y in enumerate(chosen.labels)
                )
                if run.feed_bytes("\n".join(lines).encode()).pages():
                    break
            found = [
                f"{p['kind']} of {p['feature']}, after {p['events_seen'] - _CHUNK:,}"
                for p in run.pages()
            ]
        results.append([label, feature or "-", "; ".join(found) or "none"])
    datasets.print_table(["Change, with labels", "Feature", "Pages"], results)


def main():
    parser, parts = (
        datasets.arguments(__doc__),
        {part.__name__: part for part in (healthy, wide, patient)},
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--events", type=int, default=10_000_000, help="of healthy traffic")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options, datasets.work_folder(options))


if __name__ == "__main__":
    main()
