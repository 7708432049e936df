"""The digit network and its bundle."""

import pytest

import skewlight
from harness import media


@pytest.fixture(scope="session")
def digit_network():
    return media.digit_network()


@pytest.fixture(scope="session")
def digit_bundle(digit_network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    images = media.save_folder(folder / "images", *media.digits(1_500, 0))
    return skewlight.register(digit_network, images, folder / "bundle", name="digits")
