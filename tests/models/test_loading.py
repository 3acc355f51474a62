import pytest

import orderless
from orderless.models.loading import (
    load_classifier,
    load_codec,
    load_encoder,
    load_explainable_model,
)


def test_classifier_file_loads_as_classifier_or_encoder(model, model_file):
    assert load_classifier(model_file).classes_.tolist() == model.classes_.tolist()
    assert load_explainable_model(model_file).classes_.tolist() == model.classes_.tolist()
    assert load_encoder(model_file).length_ == model.encoder_.length_


@pytest.mark.parametrize(
    ("load_function", "stored_class", "expected_message"),
    [
        (load_classifier, "ImageClassifier", "no trained ImageClassifier"),
        (load_classifier, "ImageEncoder", "no trained ImageClassifier"),
        (load_codec, "ImageCodec", "no trained ImageCodec"),
        (load_encoder, "ImageEncoder", "no trained ImageClassifier or ImageEncoder"),
        (load_encoder, "SignificanceMaps", "significance maps, not vectors"),
    ],
)
def test_loading_rejects_unfitted_or_unexpected_type(
    load_function, stored_class, expected_message, tmp_path
):
    path = tmp_path / "stored.model"
    orderless.save(getattr(orderless, stored_class)(), path)
    with pytest.raises(orderless.ModelFileError, match=rf"stored\.model: .*{expected_message}"):
        load_function(path)
