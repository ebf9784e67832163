from pathlib import Path

import pytest

from darkmap.models import preprocessing
from darkmap.models.darknet.model import load_darknet_model


@pytest.fixture
def model(shapes):
    """The example's model."""
    return load_darknet_model(*shapes[1:])


@pytest.fixture
def image_paths(shapes):
    """The example's 48 images."""
    return sorted(map(str, Path("cfg/shapes").glob("*.jpg")))


@pytest.fixture
def decoded_paths(monkeypatch):
    """A list that receives the path of every image that a preprocessor decodes."""
    paths, read_image = [], preprocessing.Preprocessor.read_image

    def record_path(preprocessor, path):
        paths.append(path)
        return read_image(preprocessor, path)

    monkeypatch.setattr(preprocessing.Preprocessor, "read_image", record_path)
    return paths
