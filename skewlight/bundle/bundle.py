"""A loaded bundle, which `skewlight.load` and `skewlight.register` return.

Its schema and reference need no machine learning framework. Its model is loaded on first use.
"""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from skewlight.bundle import storage
from skewlight.bundle.baselines import named_baselines
from skewlight.bundle.manifest import Manifest
from skewlight.bundle.old_bundles import find_problem
from skewlight.bundle.reference import Binner, Reference, Validation
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.explanations import Explanations
from skewlight.models.imports import import_modules
from skewlight.models.loading import open_adapter
from skewlight.models.other_class import for_other_class
from skewlight.schema import defaults
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.kinds import placeholder_media
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows

log = logging.getLogger(__name__)


class Bundle:
    """One registered version of a model, ready to predict and to explain."""

    def __init__(self, folder: Path, manifest: Manifest, digest: str):
        self.folder = folder
        self.manifest = manifest
        self.digest = digest
        self.name = manifest.name
        self.version = manifest.version
        self.schema = manifest.schema
        self.output = manifest.output
        self._explainer: Explainer | None = None
        self._loading_lock = threading.Lock()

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
        values = storage.read_examples(self.folder)
        return Rows(features, values, media=placeholder_media(features, blank=False))

    @cached_property
    def kept_rows(self) -> tuple[Rows, Array | None] | None:
        """Training rows in time order, and their labels if the training table had any.

        This is None unless the bundle was registered with `keep_rows`. A label is a class index, or
        the value for a regression. It is NaN where a row has no label.
        """
        kept = storage.read_kept(self.folder, self.manifest)
        return (Rows(self.schema.features, kept["values"]), kept.get("labels")) if kept else None

    @property
    def validation(self) -> Validation | None:
        """The rows of `--validation`, if the bundle was registered with any."""
        return storage.read_validation(self.folder, self.manifest)

    @property
    def explainer(self) -> Explainer:
        """The model with its baselines. The first use loads the model, which may take seconds."""
        with self._loading_lock:
            if self._explainer is None:
                self._explainer = self._load_explainer()
            return self._explainer

    def _load_explainer(self) -> Explainer:
        manifest = self.manifest
        # The folder may have changed since it was first read.
        storage.verify_files(self.folder, manifest)
        import_modules(manifest.imports)
        model = open_adapter(manifest.model, self.folder).bind(self.examples, manifest.emits)
        if self.output.positive_first:
            model = for_other_class(model, self.output.link)
        images = storage.read_images(self.folder, manifest)
        baselines = to_rows(list(manifest.baselines), self.schema.features, images)
        return Explainer(model, self.schema, self.output, baselines)

    @property
    def explain_config(self) -> ExplainConfig:
        """The method, error bound and budget that registration pinned."""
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
            # Each framework raises its own kinds of error, and one may not be installed at all.
            log.warning("Cannot compare %s with its model: %s", self.folder, error)
            return None
        if problem is None:
            return None
        return (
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

        `baseline` takes the same forms as `rows`. With several baselines, the attributions are the
        mean over them. For images it may also be `black`, `white`, `gray` or `blur`, or several of
        those with commas. Features named in `fixed` keep the row's value in the baseline.

        `target` is the class to explain in place of the predicted one, or of a binary model's
        positive one. With `against`, the explanation says why that class was not chosen instead.
        """
        manifest = self.manifest
        target_index, against_index = self._class_indexes(target, against)
        baselines = None
        if baseline is not None:
            baselines = named_baselines(baseline, self.explainer.baselines)
        config = ExplainConfig(
            method=manifest.method if method == "auto" else method,
            max_error=manifest.max_error if max_error is None else max_error,
            budget=manifest.budget if budget is None else budget,
            baselines=baselines,
            fixed=tuple(fixed),
            classes=target_index,
            against=against_index,
        )
        explanations = self.explainer.explain(to_rows(rows, self.schema.features), config)
        has_index = hasattr(rows, "iloc") and len(rows) == len(explanations)
        return replace(explanations, index=rows.index) if has_index else explanations

    def _class_indexes(self, target: Value, against: Value) -> tuple[int | None, int | None]:
        """The indexes of the class to explain, and of the class to contrast it with."""
        target_index = None if target is None else self.output.class_index(target)
        if against is None:
            return target_index, None
        against_index = self.output.class_index(against)
        if against_index == target_index:
            raise SkewlightError(f"Class {target!r} cannot be explained against itself.")
        if self.output.task == "binary":
            # Either of two classes is always explained against the other.
            return 1 - against_index, None
        return target_index, against_index


def load(path: str | PathLike[str], digest: str | None = None) -> Bundle:
    """Open a bundle. A model file may run code, so pass `digest` to refuse any other bundle."""
    folder = Path(path).resolve()
    manifest, actual_digest = storage.read_manifest(folder, digest)
    return Bundle(folder, manifest, actual_digest)
