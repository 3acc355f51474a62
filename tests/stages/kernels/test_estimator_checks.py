import numpy as np
import pytest
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from orderless import IntersectionKernel, PyramidMatchKernel, SettingError


@parametrize_with_checks([IntersectionKernel(), IntersectionKernel(normalise=True)])
def test_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_pyramid_match_tags_declare_accepted_array_dimensions():
    input_tags = get_tags(PyramidMatchKernel()).input_tags
    assert input_tags.three_d_array
    assert PyramidMatchKernel().fit_transform(np.ones((2, 5, 3))).shape == (2, 2)
    assert not input_tags.two_d_array
    with pytest.raises(SettingError, match="not pooled vectors"):
        PyramidMatchKernel().fit(np.ones((5, 3)))


def test_pyramid_match_fit_transform_rejects_unknown_keyword():
    with pytest.raises(TypeError, match="sample_weight"):
        PyramidMatchKernel().fit_transform(np.ones((2, 5, 3)), sample_weight=[1, 2])
