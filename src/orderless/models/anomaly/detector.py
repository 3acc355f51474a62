"""The estimator of recipe `anomaly`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from orderless._numerics.grouping import Groups, merge_groups
from orderless._numerics.thread_limits import single_threaded_blas, single_threaded_opencv
from orderless._runtime.arrays import Floats, check_memory
from orderless._runtime.errors import DataError, ImageError, SettingError
from orderless._runtime.parameters import check_choice, check_integer, check_number, make_rng
from orderless.encoding.bad_images import report_all_bad_images
from orderless.encoding.channel import get_named_transforms
from orderless.io.images.batches import as_image_list, map_images, unwrap_results
from orderless.io.images.masks import Mask
from orderless.io.images.reader import ImageLike, ImageReader, wrap_image_errors
from orderless.models.anomaly.cells import (
    Cells,
    FramedImage,
    arrange_cells,
    extract_features,
    fit_transforms,
    map_to_frame,
    map_to_source,
)
from orderless.models.anomaly.defaults import (
    make_anomaly_reader,
    make_anomaly_transform,
    make_anomaly_vocabulary,
)
from orderless.models.anomaly.good_images import (
    check_single_class,
    find_blank_images,
    find_first_members,
    group_good_copies,
    log_outliers,
    read_bands,
)
from orderless.models.anomaly.layout import LAYOUTS, Frame, Layout, choose_frame
from orderless.models.anomaly.scoring import CellScorer, calibrate_scores, combine_scores
from orderless.models.anomaly.statistics import PositionStatistics, RegionGaussians
from orderless.models.anomaly.threshold import compute_threshold
from orderless.models.anomaly.training import TrainingSet, assign_folds, train_scorer
from orderless.models.classifier import Prediction
from orderless.stages.base import CompositeEstimator, clone_or_default, clone_stage
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.features.energies import FilterEnergies
from orderless.stages.protocols import (
    DescriptorTransform,
    Extractor,
    ImageInput,
    Stage,
    VocabularyLearner,
)

NORMAL_LABEL = "normal"
ANOMALOUS_LABEL = "anomalous"

_MAX_FALSE_ALARM_RATE = 0.5
_MAX_SYNTHETIC_IMAGES = 100_000
_MAX_STEPS = 100_000
_FEATURE_VALUES_PER_PIXEL = 6
"""An estimate of the descriptors and their copies that training holds, for the memory check."""


class AnomalyDetector(CompositeEstimator):
    """Finds defects in images, after training on good images alone.

    An image's score is the maximum of its defect map, and is positive if the image is anomalous.

    Parameters
    ----------
    false_alarm_rate : float
        The expected fraction of good images that are labelled anomalous, up to 0.5. It can be
        changed after `fit`.
    layout : {"auto", "aligned", "rotating", "texture"}
        Whether parts have a fixed pose, need registration for rotation and translation, or have no
        fixed structure. With "auto", the training images decide.
    reader : ImageReader, optional
        The default resizes images to an area from 128 × 128 to 320 × 320.
    extractor : extractor, optional
        It must give one feature for each cell of a grid. The default is `FilterEnergies()`.
    transforms : sequence of transformers, optional
        They decorrelate the descriptors. The default is a `PCA` of up to 128 components.
    vocabulary : vocabulary learner, optional
        Clusters positions into regions that share a covariance. The default is 12-word k-means.
    max_images : int
        At most this many random images train the model. The others only refine the threshold.
    n_synthetic_images : int
        About this many copies of the training images get synthetic defects.
    n_steps : int
        The number of gradient steps of each network.
    detect_copies : bool
        Whether edited copies of an image are held out together, as identical images always are.
    random_state : int or None
        The seed of the folds, the synthetic defects and the networks.

    Attributes
    ----------
    reader_, extractor_, transforms_ : stages
        The fitted copies.
    held_out_scores_ : array of shape (n,)
        The scores of good images under models that were not trained on them, before `threshold_`
        is subtracted. A group of copies has one score.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    reader_: ImageReader

    def __init__(
        self,
        false_alarm_rate: float = 0.05,
        *,
        layout: Layout | Literal["auto"] = "auto",
        reader: ImageReader | None = None,
        extractor: Extractor | None = None,
        transforms: Sequence[DescriptorTransform] | None = None,
        vocabulary: VocabularyLearner | None = None,
        max_images: int = 120,
        n_synthetic_images: int = 360,
        n_steps: int = 1000,
        detect_copies: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.layout = layout
        self.reader = reader
        self.extractor = extractor
        self.transforms = transforms
        self.vocabulary = vocabulary
        self.max_images = max_images
        self.n_synthetic_images = n_synthetic_images
        self.n_steps = n_steps
        self.detect_copies = detect_copies
        self.random_state = random_state

    @property
    def classes_(self) -> NDArray[np.str_]:
        """The labels "normal" and "anomalous"."""
        check_is_fitted(self)
        return np.array([NORMAL_LABEL, ANOMALOUS_LABEL])

    @property
    def layout_(self) -> Layout:
        """The layout in use: "aligned", "rotating" or "texture"."""
        return Frame(**self.frame_).layout

    @property
    def threshold_(self) -> float:
        """The quantile of `held_out_scores_` for `false_alarm_rate`. Scores are relative to it."""
        check_is_fitted(self)
        check_number("false_alarm_rate", self.false_alarm_rate, max_value=_MAX_FALSE_ALARM_RATE)
        return compute_threshold(self.held_out_scores_, self.false_alarm_rate)

    def fit(
        self,
        images: Iterable[ImageInput],
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the appearance of good images, and the threshold.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images of at least 4 good samples.
        labels : array of shape (n,), optional
            If given, they must all be equal.
        groups : array of shape (n,), optional
            Images of one group, such as those of one part, are held out together. So are copies.

        Returns
        -------
        AnomalyDetector
            The model itself.
        """
        images = as_image_list(images)
        self._check_parameters()
        check_single_class(labels, len(images))
        group_indices = merge_groups(np.arange(len(images)), groups)
        fitted = clone_stage(self)  # So that a failure leaves `self` unchanged.
        fitted.reader_ = clone_or_default(self.reader, make_anomaly_reader).fit(images)
        with _limit_library_threads(), report_all_bad_images(images, fitted):
            fitted._fit_images(images, group_indices)
        vars(self).update({name: value for name, value in vars(fitted).items() if name[-1] == "_"})
        return self

    def decision_function(self, images: Iterable[ImageLike]) -> Scores:
        """Compute the anomaly scores. One `BadImagesError` names every bad image.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.

        Returns
        -------
        array of shape (n,)
            Higher is more anomalous, and the threshold is at 0.
        """
        return np.array([result.score for result in unwrap_results(self.predict_each(images))])

    def predict(self, images: Iterable[ImageLike]) -> NDArray[np.str_]:
        """Label images.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.

        Returns
        -------
        array of shape (n,)
            "normal" or "anomalous".
        """
        return np.array([result.label for result in unwrap_results(self.predict_each(images))])

    def predict_each(
        self, images: Iterable[ImageInput], top: int = 1
    ) -> Iterator[Prediction | ImageError]:
        """Label images as a stream.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.
        top : int
            It must be 1, since there is one score.

        Returns
        -------
        iterator of Prediction or ImageError
            Each image's error, or its `label` and `score`. `novel` is true if it is anomalous.
        """
        if top != 1:
            raise SettingError(f"top (--top) must be 1 for an anomaly detector, not {top!r}")
        return self._predict_images(images, self.threshold_)

    def predict_map(self, image: ImageLike) -> Floats:
        """Compute the defect map of one image.

        Parameters
        ----------
        image : path, array or PIL image
            The image.

        Returns
        -------
        float32 array of shape (height, width)
            The score of each pixel of the full-size image. It is NaN where there is none.
        """
        return self.locate_defects(image)[1]

    def locate_defects(
        self, image: ImageLike, shape: tuple[int, int] | None = None
    ) -> tuple[Prediction, Floats]:
        """Label one image, and compute its defect map at any size.

        Parameters
        ----------
        image : path, array or PIL image
            The image.
        shape : tuple of int, optional
            The (height, width) of the map. The default is that of the full-size image.

        Returns
        -------
        prediction : Prediction
            As from `predict_each`.
        defect_map : float32 array of shape (height, width)
            As from `predict_map`.
        """
        threshold = self.threshold_
        with _limit_library_threads():
            scores, mask, framed = self._score_cells(image)
            shape = shape or self.reader_.read_with_shape(image, colour=False)[1]
            prediction = _make_prediction(float(scores[mask].max()) - threshold)
            return prediction, map_to_source(scores - np.float32(threshold), mask, framed, shape)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        return tags

    def _get_named_stages(self) -> Mapping[str, Stage]:
        return get_named_transforms(self.transforms)

    def _check_parameters(self) -> None:
        check_number("false_alarm_rate", self.false_alarm_rate, max_value=_MAX_FALSE_ALARM_RATE)
        check_choice("layout", self.layout, ("auto", *LAYOUTS))
        check_choice("detect_copies", self.detect_copies, (True, False))
        check_integer("max_images", self.max_images, min_value=4)
        check_integer("n_synthetic_images", self.n_synthetic_images, 1, _MAX_SYNTHETIC_IMAGES)
        check_integer("n_steps", self.n_steps, min_value=1, max_value=_MAX_STEPS)

    def _fit_images(self, images: list[ImageInput], user_groups: Groups) -> None:
        is_blank = find_blank_images(images, self.reader_)
        copy_groups = group_good_copies(images, self.reader_, detect_copies=self.detect_copies)
        groups = merge_groups(user_groups, copy_groups)
        rng = make_rng(self.random_state)
        order = rng.permutation(len(images))
        order = order[~is_blank[order]]
        # One image of each group comes first, so that `max_images` covers the most groups.
        order = order[np.argsort(~find_first_members(groups[order]), kind="stable")]
        training_indices = np.sort(order[: self.max_images])
        raw_scores = self._fit_scorer(
            [images[index] for index in training_indices], groups[training_indices], rng
        )
        scores_by_index = {int(training_indices[row]): raw for row, raw in raw_scores.items()}
        # Copies are not independent samples, so each group of them gives one score.
        representatives = order[find_first_members(copy_groups[order])]
        indices = [index for index in representatives.tolist() if index in scores_by_index]
        self.calibration_, scores = calibrate_scores([scores_by_index[index] for index in indices])
        is_unseen = ~np.isin(groups[representatives], groups[training_indices])
        if unseen_indices := representatives[is_unseen].tolist():
            unseen_images = [images[index] for index in unseen_indices]
            predictions = unwrap_results(self._predict_images(unseen_images, threshold=0))
            scores = np.append(scores, [prediction.score for prediction in predictions])
        self.held_out_scores_ = scores
        log_outliers(images, indices + unseen_indices, scores)

    def _fit_scorer(
        self, images: list[ImageInput], groups: Groups, rng: np.random.Generator
    ) -> dict[int, Floats]:
        """Fit the frame and the stages, and return the held-out raw scores by image index."""
        folds = assign_folds(groups, rng)
        read_image = partial(read_bands, self.reader_)
        first_pixels = read_image(images[0]).pixels
        area = first_pixels.shape[0] * first_pixels.shape[1]
        check_memory(len(images), first_pixels.size + _FEATURE_VALUES_PER_PIXEL * area)
        sources = list(unwrap_results(map_images(read_image, images, "Reading images")))
        frame = choose_frame([source.pixels for source in sources], self.layout)
        self.frame_ = frame._asdict()
        framed = list(unwrap_results(map_images(partial(map_to_frame, frame=frame), sources)))
        del sources
        self.extractor_: Extractor = clone_or_default(self.extractor, FilterEnergies)
        transforms = [make_anomaly_transform()] if self.transforms is None else self.transforms
        self.transforms_ = [clone_stage(transform) for transform in transforms]
        cells = fit_transforms(self.extractor_, self.transforms_, framed, rng)

        scorer, raw_scores = train_scorer(
            TrainingSet(framed, cells, folds, frame.layout, self._describe_pixels),
            clone_or_default(self.vocabulary, make_anomaly_vocabulary),
            synthetic_count=self.n_synthetic_images,
            step_count=self.n_steps,
            rng=rng,
        )
        self.statistics_ = scorer.statistics._asdict()
        self.gaussians_ = scorer.gaussians._asdict()
        self.networks_ = scorer.networks
        return raw_scores

    def _describe_pixels(self, pixels: Floats, mask: Mask | None) -> Cells:
        return arrange_cells(extract_features(self.extractor_, pixels), self.transforms_, mask)

    def _score_cells(self, image: ImageInput) -> tuple[Floats, Mask, FramedImage]:
        """Return the score of each cell in the training frame, their mask, and the framed image."""
        framed = map_to_frame(read_bands(self.reader_, image), Frame(**self.frame_))
        scorer = CellScorer(
            PositionStatistics(**self.statistics_),
            RegionGaussians(**self.gaussians_),
            self.networks_,
        )
        cells = self._describe_pixels(framed.pixels, framed.mask)
        raw_scores, mask = scorer.compute_raw_scores(cells)
        if not mask.any():
            with wrap_image_errors(image):
                raise DataError("too few of its pixels are valid both in it and in training")
        return combine_scores(raw_scores, self.calibration_), mask, framed

    def _predict_images(
        self, images: Iterable[ImageInput], threshold: float
    ) -> Iterator[Prediction | ImageError]:
        predict_image = partial(self._predict_image, threshold)
        return map_images(predict_image, images, "Scoring images", allow_cluster=True)

    def _predict_image(self, threshold: float, image: ImageInput) -> Prediction:
        with _limit_library_threads():
            scores, mask, _ = self._score_cells(image)
        return _make_prediction(float(scores[mask].max()) - threshold)


@contextmanager
def _limit_library_threads() -> Iterator[None]:
    with single_threaded_blas, single_threaded_opencv:
        yield


def _make_prediction(score: float) -> Prediction:
    is_normal = score <= 0
    return Prediction(NORMAL_LABEL if is_normal else ANOMALOUS_LABEL, score, novel=not is_normal)
