"""The defect map of an image, with its pixels for display."""

from dataclasses import dataclass

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import SettingError
from orderless.io.images.reader import ImageLike
from orderless.models.anomaly.detector import ANOMALOUS_LABEL, AnomalyDetector
from orderless.models.classifier import Label


@dataclass(frozen=True, eq=False)
class DefectExplanation:
    """Where an image differs from the good ones.

    Attributes
    ----------
    label : str
        "normal" or "anomalous".
    score : float
        The image's score, which is positive if it is anomalous.
    defect_map : float32 array of shape (height, width)
        The score of each of `pixels`, or NaN where there is none.
    pixels : float32 array of shape (height, width, 3)
        The image in RGB, at a size for display.
    """

    label: Label
    score: float
    defect_map: Floats
    pixels: Floats


def explain_defects(
    model: AnomalyDetector, image: ImageLike, label: Label | None, pixels: Floats
) -> DefectExplanation:
    """Return the defect map of `image` at the size of its display `pixels`."""
    if label not in (None, ANOMALOUS_LABEL):
        raise SettingError(f"a defect map explains only the label {ANOMALOUS_LABEL}, not {label!r}")
    height, width, _ = pixels.shape
    prediction, defect_map = model.locate_defects(image, (height, width))
    return DefectExplanation(prediction.label, prediction.score, defect_map, pixels)
