"""What every registered model format must do. A format without an example fails here."""

import shutil
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import skewlight
from harness.running import ROOT
from skewlight import SkewlightError
from skewlight.models.format import ModelFormat
from skewlight.models.loading import open_untouched
from skewlight.models.recognition import identify
from skewlight.models.registry import built_in_formats, find_format, plug_in_formats
from tests.models.format_examples import EXAMPLES, LABELS, TABLE
from tests.support.oracles import brute_force_shapley

FORMATS = built_in_formats() + plug_in_formats()
NAMES = [model_format.name for model_format in FORMATS]
ROWS = TABLE[:12]

# The adapter turns this warning off when it loads, and pytest turns it on again for each test.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def example(name, tmp_path_factory):
    assert name in EXAMPLES, f"Add an example of the format {name!r} to format_examples.py."
    return EXAMPLES[name](tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def bundle(name, example, tmp_path_factory):
    """A bundle that is loaded after its model's files are deleted and its folder is moved."""
    original = tmp_path_factory.mktemp("original")
    folder = tmp_path_factory.mktemp("bundles")
    location = EXAMPLES[name](original).location
    skewlight.register(location, TABLE.assign(y=LABELS), folder / "first", label="y")
    shutil.rmtree(original)
    return skewlight.load((folder / "first").rename(folder / "moved"))


def test_every_example_is_of_a_registered_format():
    assert set(EXAMPLES) <= set(NAMES)


def test_a_file_is_recognised(name, example, tmp_path):
    assert find_format(name).name == name
    assert identify(example.location, tmp_path).format == name


def test_a_model_in_memory_is_saved_with_its_answers(name, example, tmp_path):
    if example.in_memory is None:
        # Only a format that cannot save a model may leave this out of its example.
        assert type(find_format(name)).save is ModelFormat.save
        return
    file = identify(example.in_memory, tmp_path)
    assert file.format == example.saved_as
    assert identify(file.location, tmp_path).format == example.saved_as
    assert open_untouched(file).predict(ROWS)[:, -1] == pytest.approx(example.predict(ROWS))


def test_the_untouched_model_gives_the_librarys_answers(example, bundle):
    untouched = open_untouched(bundle.manifest.model, bundle.folder)
    assert untouched.predict(TABLE)[:, -1] == pytest.approx(example.predict(TABLE), abs=1e-6)


def test_the_adapter_gives_the_librarys_answers(name, example, bundle):
    assert bundle.manifest.model.format == name
    # A faulty adapter would be replaced by the untouched model, and so give the right answers.
    assert not bundle.manifest.model.black_box
    assert bundle.predict(TABLE) == pytest.approx(example.predict(TABLE), abs=1e-5)


def test_a_batch_equals_its_single_rows(bundle):
    single = [bundle.explain(ROWS[row : row + 1]).attributions[0] for row in range(len(ROWS))]
    assert bundle.explain(ROWS).attributions == pytest.approx(np.array(single), abs=1e-5)


def test_attributions_are_shapley_values_and_add_up(example, bundle):
    def score(matrix):
        return logit(example.predict(pd.DataFrame(matrix, columns=TABLE.columns)))

    explanations = bundle.explain(ROWS, method="shapley", target=1)
    baseline = np.array(list(explanations[0]["baseline"].values()))
    changes = score(ROWS.to_numpy()) - score(baseline[None])
    assert explanations.attributions.sum(axis=1) == pytest.approx(changes, abs=2e-4)
    for row, attributions in zip(ROWS.to_numpy(), explanations.attributions, strict=True):
        assert attributions == pytest.approx(brute_force_shapley(score, row, baseline), abs=2e-4)


@pytest.mark.parametrize(
    "format_name", [candidate.name for candidate in FORMATS if candidate.extra]
)
def test_a_missing_library_gives_the_install_command(format_name, tmp_path, monkeypatch):
    model_format = find_format(format_name)
    example = EXAMPLES[format_name](tmp_path)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert model_format.extra in project["optional-dependencies"]
    monkeypatch.setitem(sys.modules, model_format.library, None)
    with pytest.raises(SkewlightError, match=rf'pip install ".\[{model_format.extra}\]"'):
        skewlight.register(example.location, TABLE, tmp_path / "bundle")


@pytest.mark.parametrize(
    "suffix", [suffix for candidate in FORMATS for suffix in candidate.suffixes]
)
def test_a_file_that_is_no_model_is_named(suffix, tmp_path):
    (tmp_path / f"model{suffix}").write_text("{}")
    with pytest.raises(SkewlightError, match=f"model{suffix}"):
        skewlight.register(tmp_path / f"model{suffix}", TABLE, tmp_path / "bundle")
