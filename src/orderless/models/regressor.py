"""An encoder and a regressor as one estimator, for a numeric target."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, ImageError, SettingError
from orderless._runtime.parameters import check_choice
from orderless.encoding.protocols import Encoder
from orderless.io.images.batches import as_image_list, unwrap_results
from orderless.stages.base import clone_or_default
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.novelty import (
    DEFAULT_NOVEL_FRACTION,
    NOVELTY_THRESHOLD,
    compute_prediction_weights,
)
from orderless.stages.classifiers.ridge_regressor import RidgeRegressor
from orderless.stages.classifiers.targets import as_numeric_targets
from orderless.stages.protocols import ImageInput, Stage
lazy from orderless.models.adaptive_encoder import AdaptiveEncoder
lazy from orderless.models.copy_groups import Grouping
lazy from orderless.models.fitting import (
    check_novel_fraction,
    check_training_size,
    fit_encoder,
    fit_novelty_detector,
    has_inner_split,
)
lazy from orderless.stages.group_routing import fit_with_groups


class Regressor(Stage, Protocol):
    """Vectors → numbers. `fit` may also take `groups`."""

    def fit(self, X: Floats, y: ArrayLike, /) -> Self:
        """Learn from one row of `X` for each target in `y`."""

    def predict(self, X: Floats, /) -> Scores:
        """Return shape (n,)."""


@dataclass(frozen=True)
class NumericPrediction:
    """The result for one image."""

    value: float
    lower: float | None = None
    """The lower limit of the prediction interval, or None if the regressor has no intervals."""
    upper: float | None = None
    novel: bool | None = None
    """Whether the image is unlike the training images; None if the model cannot detect that."""


class ImageRegressor(RegressorMixin, BaseEstimator):
    """Predicts a number from paths, arrays, PIL images or `LocalFeatures`, of any sizes.

    Parameters
    ----------
    encoder : encoder, optional
        The default is `AdaptiveEncoder()`, whose search then minimises the held-out squared error.
    regressor : regressor, optional
        Any scikit-learn regressor. The default is `RidgeRegressor()`, which alone gives intervals.
    novel_fraction : float
        The fraction of ordinary images that are flagged as novel. 0 disables novelty detection.
    detect_copies : bool
        Keep the copies of an image on one side of every inner split.

    Attributes
    ----------
    encoder_, regressor_ : stages
        The fitted copies.
    novelty_ : NoveltyDetector or None
        None if it is disabled, or there are fewer than 4 distinct training images.
    target_range_ : tuple of two float
        The minimum and maximum training target.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        encoder: Encoder | None = None,
        regressor: Regressor | None = None,
        *,
        novel_fraction: float = DEFAULT_NOVEL_FRACTION,
        detect_copies: bool = True,
    ) -> None:
        self.encoder = encoder
        self.regressor = regressor
        self.novel_fraction = novel_fraction
        self.detect_copies = detect_copies

    def fit(
        self, images: Iterable[ImageInput], targets: ArrayLike, groups: ArrayLike | None = None
    ) -> Self:
        """Train the encoder, and then the regressor on its vectors.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.
        targets : array of shape (n,)
            Finite numbers, or strings of them as `read_dataset` returns. They must not be constant.
        groups : array of shape (n,), optional
            Images of one group stay on one side of every inner validation split. They are merged
            with the groups of copies.

        Returns
        -------
        ImageRegressor
            The model itself.
        """
        images = as_image_list(images)
        values = as_numeric_targets(targets, len(images))
        if not np.ptp(values):
            raise DataError(f"regression needs two distinct targets, but all are {values[0]:g}")
        encoder: Encoder = clone_or_default(self.encoder, AdaptiveEncoder)
        regressor: Regressor = clone_or_default(self.regressor, RidgeRegressor)
        if encoder.output_ndim > 1:
            raise SettingError("regression needs vectors, but the encoder gives significance maps")
        check_training_size(regressor, len(images), length=0)
        check_novel_fraction(self.novel_fraction)
        check_choice("detect_copies", self.detect_copies, (True, False))

        detect_copies = self.detect_copies and has_inner_split(encoder, regressor)
        grouping = Grouping.from_images(images, groups, detect_copies=detect_copies)
        groups = grouping.get_fit_groups()
        # An encoder would take repeated integers, such as grades, for classes.
        standardised_values = (values - values.mean()) / values.std()
        vectors = fit_encoder(encoder, images, standardised_values, groups, regressor)
        fit_with_groups(regressor, vectors, values, groups)

        self.novelty_ = fit_novelty_detector(
            encoder,
            images,
            vectors,
            np.zeros(len(images), np.intp),
            grouping,
            novel_fraction=self.novel_fraction,
            detect_copies=self.detect_copies,
        )
        self.encoder_ = encoder
        self.regressor_ = regressor
        self.target_range_ = (float(values.min()), float(values.max()))
        return self

    def predict(self, images: Iterable[ImageInput]) -> Scores:
        """Predict the targets.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.

        Returns
        -------
        array of shape (n,)
            The predicted values.
        """
        check_is_fitted(self)
        results = self.encoder_.transform_each(images, self._predict_values)
        return np.array(list(unwrap_results(results)), float)

    def predict_each(
        self, images: Iterable[ImageInput]
    ) -> Iterator[NumericPrediction | ImageError]:
        """Predict as a stream, with intervals.

        The interval of a novel image widens towards the range of the training targets.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.

        Yields
        ------
        NumericPrediction or ImageError
            Each image's error, or its `value`, `lower`, `upper` and `novel`.
        """
        check_is_fitted(self)
        yield from self.encoder_.transform_each(images, self._predict_batch)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        return tags

    def _predict_values(self, vectors: list[Floats]) -> Scores:
        return np.asarray(self.regressor_.predict(np.stack(vectors)), float).ravel()

    def _predict_batch(self, vectors: list[Floats]) -> Iterator[NumericPrediction]:
        values = self._predict_values(vectors)
        scores = np.zeros(len(values))
        if self.novelty_ is not None:
            scores = self.novelty_.compute_scores(np.stack(vectors))
        weights = compute_prediction_weights(scores)
        for value, score, weight in zip(values.tolist(), scores, weights.tolist(), strict=True):
            is_novel = None if self.novelty_ is None else bool(score > NOVELTY_THRESHOLD)
            yield NumericPrediction(value, *self._compute_interval(value, weight), novel=is_novel)

    def _compute_interval(self, value: float, weight: float) -> tuple[float | None, float | None]:
        """Return the interval, extended by 1 − `weight` of its distance to `target_range_`."""
        regressor = self.regressor_
        interval = (
            regressor.compute_interval(value) if isinstance(regressor, RidgeRegressor) else None
        )
        if interval is None:
            return None, None
        lower, upper = interval
        min_target, max_target = self.target_range_
        return (
            lower - (1 - weight) * max(lower - min_target, 0),
            upper + (1 - weight) * max(max_target - upper, 0),
        )
