"""A file of no known format is refused. `test_contract.py` recognises each known format."""

import pytest

import skewlight
from skewlight import SkewlightError
from tests.models.tabular_checks import NUMBERS


def test_a_file_of_no_known_format_is_named(tmp_path):
    (tmp_path / "model.docx").write_text("{}")
    with pytest.raises(SkewlightError, match=r"model\.docx"):
        skewlight.register(tmp_path / "model.docx", NUMBERS, tmp_path / "bundle")
