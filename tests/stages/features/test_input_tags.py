import numpy as np
import pytest
from sklearn.utils import get_tags
from support import write_image

import orderless

EXTRACTORS = [
    orderless.DenseSIFT(),
    orderless.MultiscaleSIFT(),
    orderless.RandomSIFT(),
    orderless.KeypointSIFT(),
    orderless.QuickSIFT(),
    orderless.ORB(),
    orderless.EdgePoints(),
    orderless.LocalColour(),
]
TRANSFORMS = [orderless.RootSIFT(), orderless.PCA(), orderless.Positions()]


@pytest.mark.parametrize("stage", EXTRACTORS + TRANSFORMS, ids=repr)
def test_tags_declare_that_matrix_is_rejected(stage):
    assert not get_tags(stage).input_tags.two_d_array
    with pytest.raises(orderless.DataError, match="expected a list"):
        stage.fit_transform(np.eye(20))


@pytest.mark.parametrize("extractor", EXTRACTORS, ids=repr)
def test_tags_declare_that_image_stack_and_paths_are_accepted(extractor, tmp_path):
    input_tags = get_tags(extractor).input_tags
    images = np.zeros((2, 20, 20), np.uint8)
    assert input_tags.three_d_array
    assert len(extractor.transform(images)) == 2
    path = tmp_path / "image.png"
    write_image(path, images[0])
    assert input_tags.string
    assert len(extractor.transform([str(path)])) == 1
