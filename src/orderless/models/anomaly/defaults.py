"""The default stages of `AnomalyDetector`."""

from orderless.io.images.reader import ImageReader
from orderless.stages.features.transforms import PCA
from orderless.stages.vocabulary.kmeans import KMeansVocabulary


def make_anomaly_reader() -> ImageReader:
    """Return the default reader."""
    return ImageReader(min_pixels=128 * 128, max_pixels=320 * 320)


def make_anomaly_transform() -> PCA:
    """Return the default transform, which keeps every axis of RGB images."""
    return PCA(n_components=128, whiten=0.5, unit_length=False)


def make_anomaly_vocabulary() -> KMeansVocabulary:
    """Return the default vocabulary."""
    return KMeansVocabulary(n_words=12)
