"""Random upstream faults, and the harm that each does to a model's answers."""

from dataclasses import dataclass

import numpy as np

from skewlight.tables.columns import to_rows

KINDS = ("unit", "offset", "default", "null", "stuck", "swapped categories", "swapped columns")
SHARES = (0.1, 0.3, 1.0)
_UNITS = (0.001, 0.01, 0.1, 0.3048, 0.4536, 1.609, 2.54, 10, 100, 1000)
_OFFSETS = (0.05, 0.2, 0.5, 1, 2)
#: Two categories this alike in frequency can be swapped without moving any distribution much.
_EQUALLY_COMMON = 0.8


@dataclass
class Fault:
    kind: str
    features: tuple[str, ...]
    share: float
    rows: object
    invisible: bool = False


def inject(table, rows, random):
    """A random fault on a random share of `rows`. Sizes come from the training `table`."""
    kinds = KINDS if table.categories else [kind for kind in KINDS if kind != "swapped categories"]
    kind, share = str(random.choice(kinds)), float(random.choice(SHARES))
    pool = {"swapped categories": table.categories}.get(kind, table.numbers)
    pool = list(table.features) if kind in ("default", "null", "stuck") else pool
    name, hit, rows = str(random.choice(pool)), random.random(len(rows)) < share, rows.copy()
    trained, values, fault = (
        table.features[name].dropna(),
        rows.loc[hit, name],
        Fault(kind, (name,), share, rows),
    )
    if kind == "unit":
        rows.loc[hit, name] = values * random.choice(_UNITS)
    elif kind == "offset":
        rows.loc[hit, name] = (
            values + random.choice((-1, 1)) * random.choice(_OFFSETS) * trained.std()
        )
    elif kind == "default":
        rows.loc[hit, name] = (
            "unknown" if name in table.categories else float(random.choice((0, -1)))
        )
    elif kind == "null":
        rows.loc[hit, name] = None
    elif kind == "stuck":
        rows.loc[hit, name] = trained.iloc[random.integers(len(trained))]
    elif kind == "swapped categories":
        counts = trained.value_counts()
        one, other = random.choice(counts.index, 2, replace=False, p=counts / counts.sum())
        rows.loc[hit, name] = values.replace({one: other, other: one})
        fault.invisible = min(counts[one], counts[other]) >= _EQUALLY_COMMON * max(
            counts[one], counts[other]
        )
    else:
        other = str(random.choice([column for column in table.numbers if column != name]))
        rows.loc[hit, [name, other]] = rows.loc[hit, [other, name]].to_numpy()
        fault.features = name, other
    return fault


def outputs_and_flags(bundle, rows):
    scores = bundle.explainer.scores(to_rows(rows, bundle.schema.features))
    predictions = bundle.output.predictions(scores)
    rare = bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))
    return scores @ bundle.output.contrast(np.arange(scores.shape[1])).T, rare


def harm(bundle, clean, faulty):
    """The mean absolute change of the output over its spread; and flips over rare decisions."""
    (before, was), (after, now) = (
        outputs_and_flags(bundle, clean),
        outputs_and_flags(bundle, faulty),
    )
    moved = (
        np.abs(after - before).mean(axis=0) / bundle.reference.distributions.output_spread
    ).max()
    return float(moved), float((was != now).sum() / max(was.sum(), 1))


def verdict(moved, flipped):
    if moved >= 0.1 or flipped >= 0.25:
        return "harmful"
    return "harmless" if moved <= 0.02 and flipped < 0.05 else "between"
