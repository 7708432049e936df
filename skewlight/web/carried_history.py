"""A version's charts begin with the versions before it, so that a retraining hides no past."""

import math
from itertools import islice
from typing import Any

from skewlight.audit.export import KnownModel
from skewlight.quality import reading
from skewlight.quality.figures import Figures, Judge
from skewlight.quality.presentation import suitable_period
from skewlight.store import lineage
from skewlight.store.status import read_history
from skewlight.web.api import quality
from skewlight.web.site import Site

#: Each earlier version's quality takes a moment to read, so a chart goes back this far.
_MOST_QUALITY_VERSIONS = 12
_MOST_PERIODS_OF_A_VERSION = 100

#: The times at which versions took over, with their labels.
Marks = list[tuple[float, str]]


def monitoring_history(
    site: Site, model: KnownModel, since: float | None, until: float | None
) -> dict[str, Any]:
    """As `read_history`, with `marks` for the versions. An absent feature has no influence."""
    players = model.description["players"]
    marks: Marks = []
    earlier_versions = _earlier_versions(site, model)
    with site.database.read() as transaction:
        history = read_history(transaction, model.id, players, since, until)
        following = model
        for earlier in earlier_versions:
            if earlier.description["scale"] != model.description["scale"]:
                # Influence in logits and in probabilities cannot share an axis.
                break
            end = math.nextafter(history["times"][0], -math.inf) if history["times"] else until
            past = read_history(transaction, earlier.id, earlier.description["players"], since, end)
            if not past["times"]:
                continue
            if history["times"]:
                marks.append((history["times"][0], f"Version {following.version}"))
            zeros = [0.0] * len(past["times"])
            for key, series in history.items():
                if isinstance(series, dict):
                    history[key] = {
                        name: past[key].get(name, zeros) + series[name] for name in players
                    }
                else:
                    history[key] = past[key] + series
            following = earlier
    return history | {"marks": marks}


def quality_periods(
    site: Site, model: KnownModel, periods: list[Figures], question: reading.Question
) -> tuple[list[Figures], Marks]:
    """A version's periods, after those of the earlier versions. `every` may be left open."""
    marks: Marks = []
    following = model
    for earlier in _earlier_versions(site, model)[:_MOST_QUALITY_VERSIONS]:
        end = periods[0].cohort.tally.earliest if periods else question.until
        if question.since is not None and end is not None and end <= question.since:
            break
        history = quality.open_history(site, earlier)
        every = question.every or suitable_period(history, question.since, end)
        of_version = reading.Question(every=every, since=question.since, until=end)
        figures = reading.figures_for(history, Judge(history), of_version)
        past = list(islice(figures, _MOST_PERIODS_OF_A_VERSION + 1))
        if len(past) > _MOST_PERIODS_OF_A_VERSION:
            break
        if past and periods:
            marks.append((periods[0].cohort.tally.earliest, f"Version {following.version}"))
        periods = past + periods
        following = earlier if past else following
    return periods, marks


def _earlier_versions(site: Site, model: KnownModel) -> list[KnownModel]:
    """The latest first."""
    with site.database.read() as transaction:
        known_models = site.known_models(transaction)
        earlier = lineage.earlier_versions(transaction, model.id)
    return [known_models[version.id] for version in reversed(earlier)]
