import numpy as np
import pytest
from scenes import make_scene, make_scribbles
from sklearn.metrics import accuracy_score, jaccard_score

import orderless

MODEL = orderless.ImageSegmenter(window=32, n_words=2)


def test_metrics_are_those_of_the_annotated_pixels_with_data():
    (image, class_map), (test_image, test_map) = (make_scene(seed, (150, 200)) for seed in (0, 1))
    annotation = make_scribbles(class_map, values=(5, 9, 0))  # Class 3 is only in the test image.
    test_annotation = make_scribbles(test_map, values=(5, 9, 3))
    test_image = test_image / 255
    test_image[:30] = np.nan
    result = orderless.evaluate_segmenter(
        MODEL,
        [image, test_image],
        [annotation, test_annotation],
        test_indices=[1],
        detect_copies=False,
    )
    model = orderless.ImageSegmenter(**MODEL.get_params()).fit([image], [annotation])
    is_tested = (test_annotation > 0) & ~np.isnan(test_image)
    y_true = test_annotation[is_tested]
    y_predicted = model.classes_[model.predict_map(test_image)[is_tested]]
    assert result.pixel_count == 400
    assert result.pixel_accuracy == pytest.approx(accuracy_score(y_true, y_predicted))
    expected = jaccard_score(y_true, y_predicted, average=None)
    assert result.class_iou == pytest.approx(dict(zip([3, 5, 9], expected, strict=True)))
    assert result.mean_iou == pytest.approx(expected.mean())


@pytest.mark.parametrize("split", [{"n_folds": 2}, {"test_indices": [1]}])
def test_copy_of_a_test_image_is_never_trained_on(split):
    image, class_map = make_scene(0, (150, 200))
    with pytest.raises(orderless.DataError, match="copies"):
        orderless.evaluate_segmenter(MODEL, [image, image], [class_map + 1] * 2, **split)
