import numpy as np
import pytest
from views import make_textured_image, render_forest_view

import orderless
from orderless.retrieval.indexing import writer


@pytest.mark.parametrize("batch_size", [600, 3])
def test_find_pairs_reports_components_and_isolated_images(batch_size, monkeypatch):
    monkeypatch.setattr(writer, "MAX_IMAGES_PER_COMMIT", batch_size)
    phases = 0.1, 0.13, 0.16, 0.19, 0.6, 0.63
    images = [*map(render_forest_view, phases), make_textured_image(99), np.zeros((9, 9))]
    result = orderless.find_pairs(images, top=2)
    assert result.groups == [[0, 1, 2, 3], [4, 5]]
    assert result.isolated == [6, 7]
    assert {(0, 1), (1, 2), (2, 3), (4, 5)} <= set(result.pairs)
    assert (0, 3) not in result.pairs
    unverified_result = orderless.find_pairs(images, top=3, keep_unverified=True)
    assert unverified_result.isolated == [6, 7]
    assert any(6 in pair for pair in unverified_result.pairs)


def test_find_pairs_accepts_index_and_search_settings():
    views = [render_forest_view(0.1), render_forest_view(0.13)]
    assert orderless.find_pairs(views, max_features=600).pairs == [(0, 1)]
    assert orderless.find_pairs(views, max_features=600, min_inliers=600).pairs == []
