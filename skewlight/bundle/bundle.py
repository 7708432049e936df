"""A loaded bundle. Its schema and reference need no framework; its model loads on first use."""

import logging
import threading
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from skewlight.bundle import storage
from skewlight.bundle.baselines import named_baselines
from skewlight.bundle.manifest import Manifest
from skewlight.bundle.old_bundles import find_problem
from skewlight.bundle.reference import Binner, Reference
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.explanations import Explanations
from skewlight.models.imports import import_modules
from skewlight.models.other_class import for_other_class
from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError, Value
from skewlight.schema.kinds import stand_ins
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows

log = logging.getLogger(__name__)


class Bundle:
    def __init__(self, folder: Path, manifest: Manifest, digest: str):
        self.folder, self.manifest, self.digest = folder, manifest, digest
        self.name, self.version = manifest.name, manifest.version
        self.schema, self.output = manifest.schema, manifest.output
        self._explainer: Explainer | None = None
        self._loading = threading.Lock()

    @cached_property
    def reference(self) -> Reference:
        return storage.read_reference(self.folder)

    @cached_property
    def binner(self) -> Binner:
        return Binner(self.schema, self.reference.tracks, self.manifest.slices)

    @cached_property
    def examples(self) -> Rows:
        """Made-up rows that the model is known to take."""
        features = self.schema.features
        return Rows(features, storage.read_examples(self.folder), media=stand_ins(features, False))

    @cached_property
    def kept_rows(self) -> tuple[Rows, Array | None] | None:
        """With `keep_rows`: training rows in time order, and their labels if there were any.

        A label is a class index, or for regression the value; NaN where a row has none.
        """
        kept = storage.read_kept(self.folder, self.manifest)
        return (Rows(self.schema.features, kept["values"]), kept.get("labels")) if kept else None

    @property
    def explainer(self) -> Explainer:
        with self._loading:
            if self._explainer is None:
                manifest, features = self.manifest, self.schema.features
                # The folder may have changed since it was first read.
                storage.verify_files(self.folder, manifest)
                import_modules(manifest.imports)
                model = manifest.model.open(self.folder).bind(self.examples, manifest.emits)
                if self.output.positive_first:
                    model = for_other_class(model, self.output.link)
                baselines = to_rows(
                    list(manifest.baselines), features, storage.read_images(self.folder, manifest)
                )
                self._explainer = Explainer(model, self.schema, self.output, baselines)
            return self._explainer

    @property
    def question(self) -> ExplainConfig:
        """The method, bound and budget that registration pinned."""
        return ExplainConfig(self.manifest.method, self.manifest.max_error, self.manifest.budget)

    def registration_problem(self) -> str | None:
        """Why this bundle must be registered again, in whole sentences; None if it need not be.

        A bundle of today's format was checked at registration, so the answer costs nothing. One of
        format 1 is checked on the first call, which loads its model.
        """
        return None if self.manifest.format > 1 else self._old_format_problem

    @cached_property
    def _old_format_problem(self) -> str | None:
        try:
            problem = find_problem(self.manifest, self.folder, self.explainer, self.examples)
        except Exception as error:
            # Each framework refuses in its own way, and so does one that is not installed.
            log.warning("Cannot compare %s with its model: %s", self.folder, error)
            return None
        return problem and (
            f"The bundle of {self.name} version {self.version} must be registered again: "
            f"{problem}. Run `skewlight register` with a new --version and --out."
        )

    def adopt(self, explainer: Explainer) -> None:
        """Use the model that registration has already loaded and compiled."""
        self._explainer = explainer

    def predict(self, rows: Any) -> Array:
        """What a server should answer, shape (rows,), or (rows, classes) for three or more."""
        served = self.output.predictions(self.explainer.scores(to_rows(rows, self.schema.features)))
        return served if self.output.task == "multiclass" else served[:, 0]

    def explain(
        self,
        rows: Any,
        *,
        method: str = defaults.METHOD,
        max_error: float | None = None,
        budget: int | None = None,
        baseline: Any = None,
        fixed: Sequence[str] = (),
        target: Value = None,
        against: Value = None,
    ) -> Explanations:
        """Explain a path, a data frame, a numeric array, a dict or a list of dicts.

        Images may also be a folder, a file or arrays, and texts a list of strings.

        `baseline` takes the same, and several rows give the mean attribution; for images it
        may also be `black`, `white`, `gray` or `blur`, or several with commas. `target` is the
        class to explain in place of the predicted (or the positive) one, and `against` its foil.
        """
        manifest, features = self.manifest, self.schema.features
        classes = None if target is None else self.output.class_index(target)
        foil = None if against is None else self.output.class_index(against)
        if foil is not None and foil == classes:
            raise SkewlightError(f"Class {target!r} cannot be explained against itself.")
        if foil is not None and self.output.task == "binary":
            classes, foil = 1 - foil, None
        question = ExplainConfig(
            manifest.method if method == "auto" else method,
            manifest.max_error if max_error is None else max_error,
            manifest.budget if budget is None else budget,
            None if baseline is None else named_baselines(baseline, self.explainer.baselines),
            tuple(fixed),
            classes,
            foil,
        )
        return self.explainer.explain(to_rows(rows, features), question)


def load(path: str | PathLike[str], digest: str | None = None) -> Bundle:
    """Open a bundle. With `digest`, refuse any other: a bundle's model may run code."""
    folder = Path(path).resolve()
    return Bundle(folder, *storage.read_manifest(folder, digest))
