"""Where in an image the evidence for a label lies.

A score is an intercept plus one term for each value of the vector. Each term is distributed over
the features that were pooled into its value, so the contributions add up to the score exactly.
"""

from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
lazy from scipy.ndimage import gaussian_filter

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import SettingError
from orderless.encoding.protocols import AttributingEncoder, Evidence
from orderless.io.images.reader import ImageLike, ImageReader
from orderless.models.classifier import ImageClassifier, Label
from orderless.stages.classifiers.decisions import to_class_scores
from orderless.stages.protocols import AdditiveClassifier
lazy from orderless.models.anomaly.detector import AnomalyDetector
lazy from orderless.models.anomaly.explanation import DefectExplanation, explain_defects

EXPLAIN_REQUIREMENTS = "explain needs pooled codes and a linear or intersection-kernel classifier"
_DISPLAY_AREA_BOUNDS = (200 * 200, 512 * 512)


@dataclass(frozen=True, eq=False)
class Explanation:
    """The evidence for one label in one image.

    Attributes
    ----------
    label : str or int
        The class that is explained.
    score : float
        Its decision value: `intercept` plus the sum of `evidence.contributions`.
    intercept : float
        The part of `score` that does not depend on the image.
    evidence : Evidence
        The arrays `positions`, `sizes`, `words` and `contributions`, with a row for each code.
    pixels : float32 array of shape (height, width, 3)
        The image in RGB, at a size for display.
    """

    label: Label
    score: float
    intercept: float
    evidence: Evidence
    pixels: Floats

    def heat(self) -> NDArray[np.float64]:
        """Spread each feature's contribution over its patch.

        Returns
        -------
        array of shape (height, width)
            The evidence at each of `pixels`.
        """
        positions, sizes, _, contributions = self.evidence
        height, width = self.pixels.shape[:2]
        x, y = (positions * (width, height)).astype(int).clip(0, (width - 1, height - 1)).T
        pixel_indices = y * width + x
        # Patch widths are rounded to half octaves, so that few filters are needed.
        half_octaves = np.rint(2 * np.log2((sizes[:, 0] * width).clip(1)))
        heat_map = np.zeros((height, width))
        for half_octave in np.unique(half_octaves):
            mask = half_octaves == half_octave
            impulses = np.bincount(pixel_indices[mask], contributions[mask], heat_map.size)
            patch_width = 2 ** (half_octave / 2)
            heat_map += gaussian_filter(impulses.reshape(heat_map.shape), sigma=patch_width / 3)
        return heat_map


def can_explain(model: object) -> bool:
    """Return whether `model` is a fitted `ImageClassifier` that `explain` accepts."""
    return _get_explainable_stages(model) is not None


@overload
def explain(
    model: ImageClassifier, image: ImageLike, label: Label | None = None
) -> Explanation: ...


@overload
def explain(
    model: AnomalyDetector, image: ImageLike, label: Label | None = None
) -> DefectExplanation: ...


def explain(
    model: ImageClassifier | AnomalyDetector, image: ImageLike, label: Label | None = None
) -> Explanation | DefectExplanation:
    """Find the evidence for a label.

    Parameters
    ----------
    model : ImageClassifier or AnomalyDetector
        A fitted model. A classifier needs pooled codes, and must be linear or intersection-kernel.
    image : path, array or PIL image
        The image to explain.
    label : str or int, optional
        One of `model.classes_`. The default is the predicted label.

    Returns
    -------
    Explanation or DefectExplanation
        The score, and each feature's contribution to it, or a detector's defect map.
    """
    check_is_fitted(model)
    if not isinstance(model, ImageClassifier) and isinstance(model, AnomalyDetector):
        return explain_defects(model, image, label, read_display_pixels(image))
    stages = _get_explainable_stages(model)
    if stages is None:
        raise SettingError(EXPLAIN_REQUIREMENTS)
    encoder, classifier = stages
    classes = model.classes_.tolist()
    if label is not None and label not in classes:
        class_names = ", ".join(map(str, classes))
        raise SettingError(f"there is no class {label!r}; choose from: {class_names}")

    vector = model.encoder_.encode(image)
    scores = to_class_scores(model.classifier_.decision_function(vector[None]))[0]
    class_index = int(scores.argmax()) if label is None else classes.index(label)
    # Two classes share one column of decision values, which is positive for the second.
    column = 0 if len(classes) == 2 else class_index
    sign = -1 if len(classes) == 2 and class_index == 0 else 1
    return Explanation(
        label=classes[class_index],
        score=float(scores[class_index]),
        intercept=sign * float(classifier.intercept_[column]),
        evidence=encoder.attribute(image, sign * classifier.terms(vector, column)),
        pixels=read_display_pixels(image),
    )


def read_display_pixels(
    image: ImageLike, area_bounds: tuple[int, int] = _DISPLAY_AREA_BOUNDS
) -> Floats:
    """Return RGB from 0 to 1, rescaled unless the maximum is within 0.25 to 1.25.

    A stack is shown as its maximum projection.
    """
    return read_display_pixels_and_shape(image, area_bounds)[0]


def read_display_pixels_and_shape(
    image: ImageLike, area_bounds: tuple[int, int]
) -> tuple[Floats, tuple[int, int]]:
    """Return the result of `read_display_pixels`, and the original (height, width)."""
    reader = ImageReader(*area_bounds, projection="max")
    pixels, shape = reader.read_with_shape(image, colour=True)
    min_value = float(pixels.min())
    max_value = float(pixels.max())
    if min_value < -0.25 or not 0.25 < max_value < 1.25:
        pixels = (pixels - min_value) / (max_value - min_value or 1)
    return pixels.clip(0, 1), shape


def _get_explainable_stages(model: object) -> tuple[AttributingEncoder, AdditiveClassifier] | None:
    encoder = getattr(model, "encoder_", None)
    classifier = getattr(model, "classifier_", None)
    if not (isinstance(encoder, AttributingEncoder) and isinstance(classifier, AdditiveClassifier)):
        return None
    # A protocol check does not evaluate `available_if`, with which `KernelSVM` hides `terms`.
    return (encoder, classifier) if hasattr(classifier, "terms") else None
