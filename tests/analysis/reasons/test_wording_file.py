"""A file of reasons is read as people save it, and each mistake in it is named by its key."""

import pytest

from skewlight.registration.wording_file import load_document, read_wording
from skewlight.schema.errors import SkewlightError
from tests.analysis.reasons.lending import WORDING


@pytest.fixture
def read(lender, tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "reasons.toml").write_bytes(text.encode(encoding))
        return read_wording(load_document(tmp_path / "reasons.toml"), lender.schema, lender.output)

    return read


def test_a_file_from_windows_is_read(read, lender):
    assert read(WORDING.replace("\n", "\r\n"), "utf-8-sig") == lender.manifest.wording
    with pytest.raises(SkewlightError, match="Save it as UTF-8"):
        read(WORDING, "cp1252")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("language", "langauge", "`langauge` is not known. Use 'language'"),
        ('"1.234,56"', '"1.234.56"', "`number_format` must show"),
        ('decision = "abgelehnt"', "", "`reasons.R1.below` does not say which decision"),
        ('0 = "bewilligt"', '2 = "bewilligt"', "`classes.2` names '2', which is no class"),
        ('0 = "bewilligt"', '0 = "abgelehnt"', "`classes` must give each class"),
        ("income = {", "Income = {", "`features.Income` is not known. Use 'income'"),
        ('unit = "€"', "unit = 3", "`features.income.unit` must be a text"),
        ('"cards"', '"income"', "`reasons.R2.features` has 'income', which belongs to reason R1"),
        ('"cards"', '"card"', "`reasons.R2.features` has 'card', which is no feature"),
        ("{value}", "{wert}", "`reasons.R1.below` has the placeholder {wert}"),
        ("reasons.R2", "reasons.home", "`reasons.home` has the name of another feature"),
        ('"Mitteilung"', "Mitteilung", "not valid TOML.*line 23"),
    ],
)
def test_a_mistake_is_named(read, right, wrong, message):
    with pytest.raises(SkewlightError, match=message):
        read(WORDING.replace(right, wrong))
