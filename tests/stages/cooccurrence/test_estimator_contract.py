"""scikit-learn's estimator checks. They generate real-valued input, which needs `binarize`."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import orderless


@parametrize_with_checks(
    [
        orderless.CooccurrenceGroups(group_size=2, max_iter=2, binarize=0.5),
        orderless.GroupClassifier(group_size=1, binarize=0),
    ]
)
def test_map_estimator_passes_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator_class", [orderless.CooccurrenceGroups, orderless.GroupClassifier]
)
def test_model_file_preserves_binarize(estimator_class, tmp_path):
    orderless.save(estimator_class(binarize=0.25), tmp_path / "stage.model")
    assert orderless.load(tmp_path / "stage.model").binarize == 0.25
