"""The contents of each figure: image arrays, cell values, tick labels and titles."""

import io
from dataclasses import replace

import numpy as np
import pytest
from support import make_labelled_stripes

import orderless
from orderless.encoding.protocols import Evidence
from orderless.reporting import thumbnails
from orderless.reporting.thumbnails import PATCH_SIZE, find_worst_mistakes

INVALID_MATHTEXT = r"$\bad$"
CLASSES = [INVALID_MATHTEXT, "across", "slanted"]
PATCH_STRIDE = PATCH_SIZE + 2
QUADRANT_CENTRES = [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)]
QUADRANT_COLOURS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (0, 0, 0)]], np.uint8)


@pytest.fixture(scope="module")
def result():
    """Return an evaluation that tests each image twice, and in which image 0 is mislabelled."""
    images, labels = make_labelled_stripes(range(6))
    labels = [INVALID_MATHTEXT if label == "down" else label for label in labels]
    labels[0] = "slanted"
    splits = orderless.folds(labels, n_folds=2) * 2
    return orderless.evaluate(orderless.recipe("fisher", n_words=3), images, labels, splits)


def make_explanation(label, contributions):
    """Return the explanation of a 120 × 80 image with word i in its uniform quadrant i."""
    pixels = QUADRANT_COLOURS.repeat(40, axis=0).repeat(60, axis=1) / np.float32(255)
    evidence = Evidence(
        positions=np.array(QUADRANT_CENTRES, np.float32),
        sizes=np.full((4, 2), 0.15, np.float32),
        words=np.arange(4),
        contributions=np.array(contributions, np.float32),
    )
    score = sum(contributions)
    return orderless.Explanation(label, score, intercept=0, evidence=evidence, pixels=pixels)


def render_axes(figure):
    """Return the axes after rendering, which fails if a label is parsed as mathtext."""
    figure.savefig(io.BytesIO(), format="png")
    return figure.axes


def get_texts(tick_labels):
    return [tick_label.get_text() for tick_label in tick_labels]


def get_mosaic_cell(mosaic, row, column):
    top = row * PATCH_STRIDE
    left = column * PATCH_STRIDE
    return mosaic[top : top + PATCH_SIZE, left : left + PATCH_SIZE]


def test_mislabelled_image_is_worst_mistake_and_occurs_once(result):
    mistakes = find_worst_mistakes(result)
    assert mistakes[0][:3] == ("images[0]", "slanted", "across")
    assert len({mistake.name for mistake in mistakes}) == len(mistakes)


def test_plot_confusion_draws_row_fractions_and_class_names(result):
    counts = [[3, 1, 0], [0, 0, 0], [1, 2, 5]]
    axes, _ = render_axes(orderless.plot_confusion(replace(result, confusion_matrix=counts)))
    (image,) = axes.images
    assert image.get_array().tolist() == [[0.75, 0.25, 0], [0, 0, 0], [0.125, 0.25, 0.625]]
    assert image.get_clim() == (0, 1)
    assert get_texts(axes.get_xticklabels()) == get_texts(axes.get_yticklabels()) == CLASSES
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("predicted", "true class")


def test_plot_mistakes_draws_images_in_order_of_margin(result):
    grey_levels = [100, 140, 180, 220]
    outcomes = replace(
        result.outcomes,
        images=[np.full((32, 32), level, np.uint8) for level in grey_levels],
        image_indices=np.array([3, 2, 1, 0]),
        y_true=np.array([0, 1, 2, 1]),
        y_pred=np.array([1, 1, 0, 2]),
        margins=np.array([-2.0, 1.0, -3.0, -1.0]),
    )
    all_axes = render_axes(orderless.plot_mistakes(replace(result, outcomes=outcomes), count=2))
    expected_titles = [f"slanted → {INVALID_MATHTEXT}", f"{INVALID_MATHTEXT} → across"]
    assert [axes.get_title() for axes in all_axes] == expected_titles
    assert [np.unique(axes.images[0].get_array()).tolist() for axes in all_axes] == [[140], [220]]


def test_plot_words_draws_patches_of_top_positive_words(result, monkeypatch):
    contributions_by_label = {
        INVALID_MATHTEXT: [1, 2, 3, 4],
        "across": [2, -1, 1, -5],
        "slanted": [-1, 1, -1, -1],
    }
    expected_words_by_class = [[3, 2, 1], [0, 2], [1]]
    monkeypatch.setattr(
        thumbnails,
        "explain",
        lambda model, image, label: make_explanation(label, contributions_by_label[label]),
    )
    (axes,) = render_axes(orderless.plot_words(result))
    assert get_texts(axes.get_yticklabels()) == CLASSES
    assert (axes.get_yticks() // PATCH_STRIDE).tolist() == [0, 1, 2]

    outcomes = result.outcomes
    image_counts = np.bincount(outcomes.y_true[: outcomes.first_split_size])
    word_colours = QUADRANT_COLOURS.reshape(4, 3)
    expected_mosaic = np.full((3 * PATCH_STRIDE, 17 * PATCH_STRIDE, 3), 255)
    for row, words in enumerate(expected_words_by_class):
        for rank, word in enumerate(words):
            for patch_index in range(image_counts[row]):
                cell = get_mosaic_cell(expected_mosaic, row, column=6 * rank + patch_index)
                cell[:] = word_colours[word]
    np.testing.assert_array_equal(axes.images[0].get_array(), expected_mosaic)


def test_plot_words_patches_have_stripe_direction_of_their_class(result):
    (axes,) = render_axes(orderless.plot_words(result))
    grey_mosaic = np.asarray(axes.images[0].get_array())[..., 0].astype(float)
    vertical_stripes = get_mosaic_cell(grey_mosaic, row=0, column=0)
    horizontal_stripes = get_mosaic_cell(grey_mosaic, row=1, column=0)
    assert vertical_stripes.mean(axis=0).std() > 2 * vertical_stripes.mean(axis=1).std()
    assert horizontal_stripes.mean(axis=1).std() > 2 * horizontal_stripes.mean(axis=0).std()


def test_plot_words_rejects_unexplainable_model(result):
    outcomes = replace(result.outcomes, model=orderless.ImageClassifier())
    with pytest.raises(orderless.DataError, match="a model that `explain` accepts"):
        orderless.plot_words(replace(result, outcomes=outcomes))


def test_plot_explanation_draws_heat_at_evidence_positions():
    first = make_explanation(INVALID_MATHTEXT, contributions=[0, 3, -1, 0])
    second = make_explanation(7, contributions=[-1, 0, 0, 0.5])
    image_axes, *heat_axes, colour_bar_axes = render_axes(orderless.plot_explanation(first, second))
    np.testing.assert_array_equal(image_axes.images[0].get_array(), first.pixels)
    expected_titles = [f"{INVALID_MATHTEXT}: score 2.00", "7: score -0.50"]
    assert [axes.get_title() for axes in heat_axes] == expected_titles
    assert get_texts(colour_bar_axes.get_yticklabels()) == ["against", "for"]

    expected_extrema = [((20, 90), (60, 30)), ((60, 90), (20, 30))]
    for axes, (max_position, min_position) in zip(heat_axes, expected_extrema, strict=True):
        background, overlay = axes.images
        np.testing.assert_array_equal(background.get_array(), first.pixels.mean(axis=2))
        heat_map = overlay.get_array()
        assert np.unravel_index(heat_map.argmax(), heat_map.shape) == max_position
        assert np.unravel_index(heat_map.argmin(), heat_map.shape) == min_position
        assert overlay.get_clim() == heat_axes[0].images[1].get_clim()
        red_minus_blue = overlay.to_rgba(heat_map) @ [1, 0, -1, 0]
        assert red_minus_blue[max_position] > 0 > red_minus_blue[min_position]
