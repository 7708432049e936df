"""Model formats of other packages, found through real entry points."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.running import cli, cli_json, environment, event_lines
from skewlight import SkewlightError
from skewlight.models.loading import open_untouched
from skewlight.models.recognition import identify
from skewlight.models.registry import ENTRY_POINT_GROUP
from tests.models import toy_format

WEIGHTS = {"size": 3.0, "age": -0.5}
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["age", "size"])


class EagerFormat(toy_format.LinearFormat):
    """A format that recognises some JSON files by their content, and can save a model."""

    name = "eager"

    def recognises(self, path):
        return path.read_text().startswith('{"size"')

    def recognises_object(self, model):
        return isinstance(model, toy_format.LinearModel)

    def save(self, model, folder):
        weights = dict(zip(model.columns, model.weights, strict=True))
        (folder / "weights.json").write_text(json.dumps(weights))
        return folder / "weights.json"


class FaultyFormat(toy_format.LinearFormat):
    """A format that raises an error for every file that it is asked about."""

    name = "faulty"

    def recognises(self, path):
        raise OSError("the disk is on fire")


def install(site, entry_point):
    """Write into `site` what pip would, for a package with the toy format and this entry point."""
    dist_info = site / "linear_models-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: linear-models\nVersion: 1.0")
    (dist_info / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{entry_point}\n")
    shutil.copyfile(toy_format.__file__, site / "linear_models.py")
    return site


def write_model(path):
    path.write_text(json.dumps(WEIGHTS))
    return path


def test_a_toy_format_is_registered_explained_and_monitored(tmp_path, monkeypatch):
    site = install(tmp_path / "site", "linear = linear_models:LinearFormat")
    import_path = os.pathsep.join([str(site), environment()["PYTHONPATH"]])
    installed = {"cwd": tmp_path, "env": {"PYTHONPATH": import_path}}
    model = write_model(tmp_path / "price.linear")
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    TABLE[:1].to_csv(tmp_path / "row.csv", index=False)
    expected = ((TABLE - TABLE.median()) * pd.Series(WEIGHTS)).to_dict("records")

    cli("register", model, "table.csv", "--out", "bundle", **installed)
    model.unlink()
    (explanation,) = cli_json("explain", "bundle", "row.csv", **installed)
    assert explanation["attributions"] == pytest.approx(expected[0])

    monkeypatch.syspath_prepend(site)
    events = b"\n".join(event_lines(skewlight.load(tmp_path / "bundle"), TABLE[:20]))
    cli_json("run", "bundle", "--source", "-", "--sample-rate", 1, input=events, **installed)
    records = sorted(cli_json("audit", "export", cwd=tmp_path), key=lambda record: record["time"])
    for record, attributions in zip(records, expected[:20], strict=True):
        assert record["attributions"] == pytest.approx(attributions)


def test_a_bundle_whose_format_is_not_installed_says_so(tmp_path, monkeypatch):
    with monkeypatch.context() as installed:
        installed.syspath_prepend(install(tmp_path / "site", "linear = linear_models:LinearFormat"))
        skewlight.register(write_model(tmp_path / "price.linear"), TABLE, tmp_path / "bundle")
    bundle = skewlight.load(tmp_path / "bundle")
    with pytest.raises(SkewlightError, match="format 'linear' is not installed"):
        bundle.explain(TABLE[:1])


def test_content_counts_for_more_than_a_built_in_suffix(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path / "site", f"eager = {__name__}:EagerFormat"))
    (tmp_path / "trees.json").write_text('{"learner": {}}')
    assert identify(write_model(tmp_path / "price.json"), tmp_path).format == "eager"
    assert identify(tmp_path / "trees.json", tmp_path).format == "xgboost"


def test_a_plug_in_saves_its_own_models_although_they_could_be_pickled(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path / "site", f"eager = {__name__}:EagerFormat"))
    file = identify(toy_format.LinearModel(WEIGHTS), tmp_path)
    assert file.format == "eager"
    assert json.loads(Path(file.location).read_text()) == WEIGHTS


@pytest.mark.parametrize(
    ("entry_point", "warning"),
    [
        ("broken = no_such_package:Format", "'broken'.*No module named 'no_such_package'"),
        ("broken = builtins:dict", "'broken'.*not a subclass of ModelFormat"),
        ("broken = linear_models:LinearFormat", "'broken'.*its name is 'linear'"),
        ("keras = linear_models:LinearFormat", "'keras' is built in"),
        (f"faulty = {__name__}:FaultyFormat", "'faulty'.*the disk is on fire"),
    ],
)
def test_a_broken_plug_in_leaves_the_other_formats_working(
    tmp_path, monkeypatch, caplog, entry_point, warning
):
    entry_points = f"{entry_point}\nlinear = linear_models:LinearFormat"
    monkeypatch.syspath_prepend(install(tmp_path / "site", entry_points))
    (tmp_path / "model.keras").touch()
    assert identify(tmp_path / "model.keras", tmp_path).format == "keras"
    file = identify(write_model(tmp_path / "price.linear"), tmp_path)
    assert open_untouched(file).columns == ("size", "age")
    assert re.search(warning, caplog.text)


def test_the_error_for_an_unknown_file_lists_every_format(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path / "site", "linear = linear_models:LinearFormat"))
    (tmp_path / "model.docx").touch()
    with pytest.raises(SkewlightError) as refusal:
        identify(tmp_path / "model.docx", tmp_path)
    assert str(refusal.value).endswith(
        "Skewlight reads .keras, .h5, .hdf5, .pkl, .pickle, .joblib, .json, .ubj, .onnx, .toml, "
        ".linear, LightGBM's text format, a SavedModel folder, or module:function."
    )
