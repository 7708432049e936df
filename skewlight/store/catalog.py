"""The models that a process serves, each pinned to its bundle's digest in the database."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from skewlight.bundle.bundle import Bundle, load
from skewlight.bundle.storage import find_by_digest
from skewlight.explainers.explanations import shown_baseline, with_encoded_baselines
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import BUNDLE_MISSING, Failure
from skewlight.store import model_versions
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.errors import safe_cause
from skewlight.store.model_versions import Stage, StoredVersion

log = logging.getLogger(__name__)

#: A form offers at most this many of a feature's categories. Any other can be typed.
_MOST_CHOICES = 200
#: A retired version is unloaded this many seconds after its last event.
DORMANT_AFTER = 600
_RETIRED_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Deployed:
    """A version of a model whose bundle is open in this process."""

    id: int
    stage: Stage
    bundle: Bundle
    #: Retired, with nothing pending and no event for a while. The roles unload such a model.
    dormant: bool = False

    @property
    def name(self) -> str:
        return self.bundle.name

    @property
    def version(self) -> str:
        return self.bundle.version

    @property
    def title(self) -> str:
        return f"{self.name} version {self.version}"


@dataclass(frozen=True)
class MissingBundle:
    """A version that this process should serve, but whose bundle it cannot open."""

    id: int
    stage: Stage
    name: str
    version: str
    failure: Failure


ModelVersion = Deployed | MissingBundle


def _describe(bundle: Bundle) -> dict[str, Any]:
    """What pages and exports need to know of a bundle, so that they need not open it."""
    manifest = bundle.manifest
    output = bundle.output
    fairness = {
        "protected": manifest.protected,
        "watched": manifest.watched,
        "rare_classes": manifest.rarity.classes,
    }
    return (fairness if manifest.protected else {}) | {
        "players": bundle.schema.players,
        "baseline": shown_baseline(
            with_encoded_baselines(bundle.schema.features, manifest.baselines)
        ),
        "classes": [output.class_value(index) for index in range(len(output.classes))],
        "scale": output.scale,
        "method": manifest.method,
        "max_error": manifest.max_error,
        "budget": manifest.budget,
        "influence": manifest.influence,
        "task": output.task,
        "link": output.link,
        "threshold": output.threshold,
        "positive_first": output.positive_first,
        "original_classes": output.original_classes,
        "serving": {
            "calibrator": output.calibrator and asdict(output.calibrator),
            "threshold_inclusive": output.threshold_inclusive,
            "one_vs_rest": output.one_vs_rest,
        },
        "class_names": manifest.wording.classes,
        "rare": manifest.rarity.describe(output),
        "groups": dict(bundle.schema.groups),
        "features": {
            feature.name: {"kind": feature.kind, "choices": feature.categories[:_MOST_CHOICES]}
            | ({"image": asdict(replace(feature.image, columns=()))} if feature.image else {})
            | ({"time": True} if feature.is_time else {})
            for feature in bundle.schema.features
        },
    }


def enrol(connection: Transaction, bundle: Bundle, stage: Stage = "live") -> int:
    """The id of this bundle's model and version, which is added if it is new."""
    path = str(bundle.folder)
    stored = model_versions.add_if_new(
        connection,
        bundle.name,
        bundle.version,
        digest=bundle.digest,
        path=path,
        stage=stage,
        description=_describe(bundle),
    )
    if stored.digest != bundle.digest:
        raise SkewlightError(
            f"The database already holds {bundle.name} version {bundle.version} from another "
            f"bundle ({stored.digest[:12]}). Register this one with a new --version."
        )
    if stored.path != path:
        model_versions.set_path(connection, stored.id, path)
    model_versions.add_blank_monitor(connection, stored.id)
    return stored.id


def set_stage(connection: Transaction, name: str, version: str, stage: Stage) -> None:
    """Running processes take the version up. A new live version retires the one before."""
    if stage == "live":
        model_versions.retire_live(connection, name)
    if not model_versions.announce_stage(connection, name, version, stage):
        raise SkewlightError(f"The database has no model {name!r} with version {version!r}.")


def _enrol_named(connection: Transaction, bundles: Sequence[Bundle]) -> dict[int, Bundle]:
    """Add the bundles that `run` names, by id, and leave each model with one live version."""
    lock(connection, "migration")
    known_ids = {row.id for row in model_versions.read(connection)}
    named = {enrol(connection, bundle, "shadow"): bundle for bundle in bundles}
    for name in {bundle.name for bundle in bundles}:
        rows = model_versions.read(connection, name=name)
        versions = {row.id: row for row in rows}
        live = next((row for row in rows if row.stage == "live"), None)
        if live and live.id in named:
            continue
        chosen = [versions[id] for id in named if id in versions][-1]
        # What a person decided with `skewlight models` outlasts the restart of an old command.
        was_decided = chosen.announced or (live is not None and live.announced)
        if chosen.id in known_ids and was_decided:
            log.warning(
                "%s version %s stays %s. `skewlight models stage` changes that.",
                name,
                chosen.version,
                chosen.stage,
            )
            continue
        if live:
            log.info("%s version %s is live, and %s retired.", name, chosen.version, live.version)
            model_versions.change_stage(connection, live.id, "retired")
        model_versions.change_stage(connection, chosen.id, "live")
    return named


class PinnedBundle(Protocol):
    """What the database holds of a version's bundle."""

    @property
    def digest(self) -> str: ...

    @property
    def path(self) -> str: ...


def open_bundle(model: PinnedBundle, shared: Path | None) -> Bundle:
    """By its digest in the shared folder, or else where it was when it was added."""
    return load((shared and find_by_digest(shared, model.digest)) or model.path, model.digest)


class Catalog:
    """The bundles that were named, and every other version of those models.

    With none named it is every model in the database. Thread-safe.
    """

    def __init__(self, database: Database, named: Sequence[Bundle], shared: Path | None = None):
        self._database = database
        self._shared = shared
        self._clock = database.clock
        self._names = {bundle.name for bundle in named}
        with database.write() as connection:
            self._bundles = _enrol_named(connection, named)
        self._deployed: list[Deployed] = []
        self._next_unloading: dict[int, float] = {}
        self._next_attempt: dict[int, float] = {}
        self._lock = threading.Lock()
        self._refreshed_at = float("-inf")
        self._missing: list[MissingBundle] = []

    def deployed(self, max_age: float = 2) -> list[Deployed]:
        """The open versions, as the database had them at most `max_age` seconds ago."""
        with self._lock:
            if self._clock.monotonic() > self._refreshed_at + max_age:
                self._refresh()
            return self._deployed

    def missing(self) -> list[MissingBundle]:
        """The versions whose bundle could not be opened at the last call of `deployed`."""
        return self._missing

    def versions(self) -> list[ModelVersion]:
        return [*self.deployed(), *self.missing()]

    def _refresh(self) -> None:
        with self._database.read() as connection:
            rows = model_versions.read(connection)
        rows = [row for row in rows if not self._names or row.name in self._names]
        missing = [problem for row in rows if (problem := self._open(row))]
        for model in set(missing) - set(self._missing):
            log.error("%s version %s: %s", model.name, model.version, model.failure.cause)
        self._missing = missing
        self._deployed = [self._deploy(row) for row in rows if row.id in self._bundles]
        self._refreshed_at = self._clock.monotonic()

    def _open(self, row: StoredVersion) -> MissingBundle | None:
        """Open a version's bundle unless it is open. An old version's may well be gone."""
        is_needed = row.stage != "retired" or row.sampled > row.explained or row.deferred > 0
        if row.id in self._bundles:
            return None
        if not is_needed and self._clock.monotonic() < self._next_attempt.get(row.id, 0):
            return None
        try:
            bundle = open_bundle(row, self._shared)
            if is_needed:
                # Read now, so that a folder that vanishes later does not stop the consumer.
                _ = bundle.binner
        except Exception as error:
            self._next_attempt[row.id] = self._clock.monotonic() + _RETIRED_RETRY_SECONDS
            cause = (
                f"Its bundle cannot be opened. {safe_cause(error)} Put it back, or name its "
                "folder with --bundles."
            )
            failure = Failure(BUNDLE_MISSING, cause)
            missing = MissingBundle(row.id, row.stage, row.name, row.version, failure)
            return missing if is_needed else None
        self._bundles[row.id] = bundle
        return None

    def _deploy(self, row: StoredVersion) -> Deployed:
        """Also unloads a dormant version's model. Months of versions would fill the memory."""
        has_work = row.sampled > row.explained or row.deferred > 0
        is_quiet = row.heard_at < self._clock.now() - DORMANT_AFTER
        is_dormant = row.stage == "retired" and is_quiet and not has_work
        if is_dormant and self._clock.monotonic() > self._next_unloading.get(row.id, 0):
            # This is repeated from time to time, because a what-if may load the model again.
            self._next_unloading[row.id] = self._clock.monotonic() + DORMANT_AFTER
            loaded = self._bundles[row.id]
            self._bundles[row.id] = Bundle(loaded.folder, loaded.manifest, loaded.digest)
        return Deployed(row.id, row.stage, self._bundles[row.id], is_dormant)
