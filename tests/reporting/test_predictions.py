import numpy as np
import pytest

import orderless
from orderless.models.classifier import Prediction
from orderless.reporting.predictions import (
    make_prediction_header,
    parse_label,
    to_prediction_record,
    to_prediction_row,
)


def make_model(classes):
    model = orderless.ImageClassifier(classifier=orderless.CalibratedRidge())
    model.classes_ = np.array(classes)
    return model


@pytest.mark.parametrize(
    ("classes", "text", "expected"), [([3, 5], "5", 5), (["3", "5"], "5", "5"), ([3, 5], "7", "7")]
)
def test_parse_label_returns_class_in_its_stored_type(classes, text, expected):
    assert parse_label(make_model(classes), text) == expected


def test_header_row_and_record_have_same_ranked_fields():
    prediction = Prediction(
        "b", 1.23456789, 0.75, others=(Prediction("a", -1.0, 0.25),), novel=False
    )
    header = make_prediction_header(make_model(["a", "b"]), top=9)
    assert ",".join(header) == "path,label,score,probability,label_2,score_2,probability_2,novel"
    assert to_prediction_row("x.png", prediction) == [
        "x.png",
        "b",
        1.234568,
        0.75,
        "a",
        -1,
        0.25,
        "false",
    ]
    best_fields = {"label": "b", "score": 1.234568, "probability": 0.75}
    second_fields = {"label": "a", "score": -1, "probability": 0.25}
    expected_record = {"path": "x.png", **best_fields, "top": [best_fields, second_fields]}
    assert to_prediction_record("x.png", prediction) == expected_record | {"novel": False}
