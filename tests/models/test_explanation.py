import numpy as np
import pytest
from support import make_labelled_stripes, make_stripes

import orderless

SPLIT_IMAGE = np.hstack([make_stripes("across", 30, (90, 70)), make_stripes("down", 30, (90, 70))])


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("auto", {"n_words": 4, "mirror": True}, 12),
        ("fisher", {"n_words": 4, "levels": 2, "single_level": True}, 8),
        ("vlad", {"n_words": 6}, 12),
        ("llc", {"n_words": 20}, 12),
        ("spm", {"n_words": 20, "scheme": "tf-idf"}, 8),
        ("spm-weak", {}, 12),
        ("pmk", {"depth": 2}, 12),
    ],
)
def test_evidence_sums_to_the_score_and_lies_in_the_correct_half(name, settings, count):
    images, labels = make_labelled_stripes(range(4))
    model = orderless.recipe(name, **settings).fit(images[:count], labels[:count])
    for label, sign in ("across", 1), ("down", -1):
        explanation = orderless.explain(model, SPLIT_IMAGE, label)
        heat = explanation.heat()
        assert heat.sum() + explanation.intercept == pytest.approx(explanation.score, abs=0.01)
        left, right = (half.sum() for half in np.array_split(heat, 2, axis=1))
        assert sign * (left - right) > 0
    assert orderless.explain(model, SPLIT_IMAGE).label == model.predict([SPLIT_IMAGE])[0]
    assert np.isfinite(orderless.explain(model, np.zeros((1, 1))).heat()).all()


def test_unknown_label_and_unsupported_model_are_rejected(model):
    with pytest.raises(orderless.SettingError, match="no class 'up'; choose from: across"):
        orderless.explain(model, SPLIT_IMAGE, "up")
    with pytest.raises(orderless.SettingError, match="pooled codes"):
        orderless.explain(
            orderless.recipe("groups", max_pixels=99).fit(*make_labelled_stripes(range(2))),
            SPLIT_IMAGE,
        )
