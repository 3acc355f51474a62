"""Selects and crops the thumbnails of an evaluation: mistakes, conflicting copies, top words."""

from functools import partial
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from orderless._runtime.arrays import Floats
from orderless.evaluation.comparison import Evaluation
from orderless.evaluation.image_counts import find_conflicting_groups
from orderless.io.images.batches import get_image_name, map_images, unwrap_results
from orderless.io.images.reader import ImageLike
from orderless.models.classifier import ImageClassifier, Label
from orderless.models.explanation import Explanation, can_explain, explain, read_display_pixels
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput

type WordPatches = list[list[Image.Image]]
"""The patches of each of one class's top words."""

THUMBNAIL_SIZE = 128
PATCH_SIZE = 48
WORDS_PER_CLASS = 3
PATCHES_PER_WORD = 5
MAX_CONFLICTS_WITH_THUMBNAILS = 50
MAX_THUMBNAILS_PER_CONFLICT = 6

_TARGET_EXPLANATION_COUNT = 300
_MIN_EXPLANATIONS_PER_CLASS = 2
_MAX_EXPLANATIONS_PER_CLASS = 2 * PATCHES_PER_WORD
_PATCH_CONTEXT_FACTOR = 1.5
"""A crop is this much larger than its feature, so that a small feature has some context."""


class Mistake(NamedTuple):
    """A misclassified test image."""

    name: str
    true_label: Label
    predicted_label: Label
    probability: float | None
    """The probability of `predicted_label`, if the model is calibrated."""
    thumbnail: Image.Image | None
    """None if the image was given as `LocalFeatures`."""


class LabelledCopy(NamedTuple):
    """A member of a group of copies that has several labels."""

    name: str
    label: Label
    thumbnail: Image.Image | None
    """None for `LocalFeatures`, and beyond the limits on the number of thumbnails."""


def find_conflicting_copies(result: Evaluation) -> list[list[LabelledCopy]]:
    """Return each group of copies that has several labels, starting with one image of each."""
    outcomes = result.outcomes
    copy_groups = outcomes.grouping.copy_groups
    if copy_groups is None:
        return []
    conflicts: list[list[LabelledCopy]] = []
    for group in find_conflicting_groups(copy_groups, outcomes.image_classes):
        members = np.flatnonzero(copy_groups == group)
        _, first_occurrences = np.unique(outcomes.image_classes[members], return_index=True)
        ordered_members = [*members[first_occurrences], *np.delete(members, first_occurrences)]
        has_thumbnails = len(conflicts) < MAX_CONFLICTS_WITH_THUMBNAILS
        copies = []
        for position, image_index in enumerate(ordered_members):
            image = outcomes.images[image_index]
            has_thumbnail = has_thumbnails and position < MAX_THUMBNAILS_PER_CONFLICT
            copy = LabelledCopy(
                name=get_image_name(image, f"images[{image_index}]"),
                label=result.classes[outcomes.image_classes[image_index]],
                thumbnail=read_thumbnail(image) if has_thumbnail else None,
            )
            copies.append(copy)
        conflicts.append(copies)
    return conflicts


def find_worst_mistakes(result: Evaluation, count: int = 24) -> list[Mistake]:
    """Return up to `count` misclassified images by increasing margin; one of a set of copies."""
    outcomes = result.outcomes
    error_indices = np.flatnonzero(outcomes.y_pred != outcomes.y_true)
    ranked_indices = error_indices[np.argsort(outcomes.margins[error_indices], kind="stable")]
    image_indices = outcomes.image_indices[ranked_indices]
    copy_groups = outcomes.grouping.copy_groups
    image_keys = image_indices if copy_groups is None else copy_groups[image_indices]
    _, first_occurrences = np.unique(image_keys, return_index=True)
    worst_indices = ranked_indices[np.sort(first_occurrences)][:count]
    return [_make_mistake(result, outcome_index) for outcome_index in worst_indices]


def extract_top_word_patches(result: Evaluation) -> dict[Label, WordPatches]:
    """Return, for each class, patches of the words that contribute most to its score.

    They come from the first split's model, and its test images with the highest margins. The
    result is empty if the model cannot be explained or the images have no pixels.
    """
    outcomes = result.outcomes
    if not can_explain(outcomes.model) or isinstance(outcomes.images[0], LocalFeatures):
        return {}
    images_per_class = np.clip(
        _TARGET_EXPLANATION_COUNT // len(result.classes),
        _MIN_EXPLANATIONS_PER_CLASS,
        _MAX_EXPLANATIONS_PER_CLASS,
    )
    ranked_indices = np.argsort(-outcomes.margins[: outcomes.first_split_size], kind="stable")
    images_by_label = {}
    for class_index, label in enumerate(result.classes):
        is_in_class = outcomes.y_true[ranked_indices] == class_index
        image_indices = outcomes.image_indices[ranked_indices[is_in_class][:images_per_class]]
        if len(image_indices):
            images_by_label[label] = [outcomes.images[index] for index in image_indices]
    extract_patches = partial(_extract_class_patches, cast(ImageClassifier, outcomes.model))
    patches = map_images(
        extract_patches, list(images_by_label.items()), "Finding patches", batch_size=1
    )
    return dict(zip(images_by_label, unwrap_results(patches), strict=True))


def to_pil_image(pixels: Floats) -> Image.Image:
    """Convert pixels from 0 to 1 to an 8-bit PIL image."""
    return Image.fromarray(np.rint(255 * pixels).astype(np.uint8))


def _make_mistake(result: Evaluation, outcome_index: int) -> Mistake:
    """Return the `Mistake` for the prediction at `outcome_index` of `result.outcomes`."""
    outcomes = result.outcomes
    image_index = outcomes.image_indices[outcome_index]
    image = outcomes.images[image_index]
    probabilities = outcomes.probabilities
    return Mistake(
        name=get_image_name(image, f"images[{image_index}]"),
        true_label=result.classes[outcomes.y_true[outcome_index]],
        predicted_label=result.classes[outcomes.y_pred[outcome_index]],
        probability=None if probabilities is None else float(probabilities[outcome_index]),
        thumbnail=read_thumbnail(image),
    )


def _extract_class_patches(
    model: ImageClassifier, class_images: tuple[Label, list[ImageLike]]
) -> WordPatches:
    """Return patches of the words with the largest positive contribution to one class."""
    label, images = class_images
    explanations = [explain(model, image, label) for image in images]
    evidence_list = [explanation.evidence for explanation in explanations]
    words = np.concatenate([evidence.words for evidence in evidence_list])
    contributions = np.concatenate([evidence.contributions for evidence in evidence_list])
    word_totals = np.bincount(words, contributions)
    top_words = np.argsort(-word_totals, kind="stable")[:WORDS_PER_CLASS]
    word_patches = []
    for word in top_words[word_totals[top_words] > 0]:
        sources = [
            explanation for explanation in explanations if word in explanation.evidence.words
        ]
        word_patches.append([_crop_patch(source, word) for source in sources[:PATCHES_PER_WORD]])
    return word_patches


def _crop_patch(explanation: Explanation, word: int) -> Image.Image:
    """Return the patch around the code of `word` that has the largest contribution."""
    positions, sizes, words, contributions = explanation.evidence
    code_index = np.where(words == word, contributions, -np.inf).argmax()
    # Coordinates are fractions of the image's size. The box is shifted to lie inside the image.
    extent = np.minimum(_PATCH_CONTEXT_FACTOR * sizes[code_index], 1)
    top_left = (positions[code_index] - extent / 2).clip(0, 1 - extent)
    bottom_right = (top_left + extent).clip(max=1)
    image = to_pil_image(explanation.pixels)
    box = (np.array([top_left, bottom_right], float) * image.size).ravel()
    return image.resize((PATCH_SIZE, PATCH_SIZE), Image.Resampling.BICUBIC, box=tuple(box))


def read_thumbnail(image: ImageInput) -> Image.Image | None:
    """Return `image` within `THUMBNAIL_SIZE` pixels a side, or None if it has no pixels."""
    if isinstance(image, LocalFeatures):
        return None
    area = THUMBNAIL_SIZE**2
    thumbnail = to_pil_image(read_display_pixels(image, area_bounds=(area, area)))
    thumbnail.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return thumbnail
