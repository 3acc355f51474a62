import inspect
import json

import numpy as np
import pytest
from support import run_python

import orderless
from orderless.io.model_file import registry
from orderless.io.model_file.header import read_model_header
from orderless.io.model_file.registry import STAGE_FORMATS, StageFormat, get_stage_class


@pytest.mark.parametrize("format_name", STAGE_FORMATS)
def test_every_parameter_has_a_field(format_name):
    parameter_names = inspect.signature(get_stage_class(format_name)).parameters
    assert set(STAGE_FORMATS[format_name].get_parameter_names().values()) == set(parameter_names)


def test_file_holds_format_names_and_no_class_names(model_file):
    with model_file.open("rb") as file:
        tree_json = read_model_header(file).tree_json
    assert json.loads(tree_json)["stage"] == "model/classifier"
    assert not [name for name in orderless.__all__ if f'"{name}"' in tree_json]


class RenamedVocabulary:
    def __init__(self, word_count, random_state):
        self.word_count = word_count
        self.random_state = random_state


def test_stored_model_survives_renaming_of_class_and_fields(tmp_path, monkeypatch):
    vocabulary = orderless.RandomVocabulary(n_words=2).fit(np.eye(3))
    orderless.save(vocabulary, tmp_path / "model")
    monkeypatch.setattr(registry, "RenamedVocabulary", RenamedVocabulary, raising=False)
    renamed_format = StageFormat(
        f"{registry.__name__}:RenamedVocabulary",
        "n_words random_state",
        "words",
        renamed={"n_words": "word_count", "words_": "centres_"},
    )
    monkeypatch.setitem(STAGE_FORMATS, "vocabulary/random", renamed_format)
    loaded = orderless.load(tmp_path / "model")
    assert loaded.word_count == 2
    np.testing.assert_array_equal(loaded.centres_, vocabulary.words_)


def test_unregistered_attribute_is_not_dropped_silently(tmp_path):
    extractor = orderless.DenseSIFT()
    extractor.note_ = "calibrated"
    with pytest.raises(orderless.ModelFileError, match=r"no field for DenseSIFT\.note_"):
        orderless.save(extractor, tmp_path / "model")


def test_load_imports_only_the_stages_in_the_file(model_file):
    code = "import sys, orderless; orderless.load(sys.argv[1]); print(*sys.modules)"
    modules = run_python(code, model_file).stdout.split()
    assert "orderless.stages.coding.hard" in modules
    assert "orderless.stages.coding.lasso" not in modules
