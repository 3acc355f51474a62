import pytest
from support import make_labelled_stripes, write_class_directories

import orderless


@pytest.fixture(scope="session")
def training():
    return make_labelled_stripes(range(6))


@pytest.fixture(scope="session")
def held_out():
    return make_labelled_stripes(range(100, 104))


@pytest.fixture(scope="session")
def model(training):
    return orderless.recipe("spm", n_words=70).fit(*training)


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "stripes.model"
    orderless.save(model, path)
    return path


@pytest.fixture
def photos(tmp_path):
    return write_class_directories(tmp_path / "photos", range(4))
