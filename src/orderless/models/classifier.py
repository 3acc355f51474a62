"""An encoder and a classifier as one estimator: what recipes make and model files hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import encode_labels
from orderless._runtime.errors import ImageError, SettingError
from orderless._runtime.parameters import check_choice, check_integer
from orderless.encoding.protocols import Encoder
from orderless.io.images.batches import as_image_list, unwrap_results
from orderless.io.images.sources import ImageLike
from orderless.stages.base import clone_or_default, clone_stage
from orderless.stages.classifiers.decisions import BaseClassifier, Scores, to_class_scores
from orderless.stages.classifiers.novelty import (
    DEFAULT_NOVEL_FRACTION,
    NOVELTY_THRESHOLD,
    NoveltyDetector,
)
from orderless.stages.protocols import (
    CalibratedClassifier,
    Classifier,
    ImageInput,
    ProbabilisticClassifier,
    Stage,
)
lazy from orderless.encoding.image_encoder import ImageEncoder
lazy from orderless.models.copy_groups import Grouping
lazy from orderless.models.fitting import (
    check_novel_fraction,
    check_training_size,
    fit_encoder,
    fit_novelty_detector,
    has_inner_split,
)
lazy from orderless.models.segmentation.adapters import predict_class_map
lazy from orderless.stages.classifiers.confidence import limit_by_margin
lazy from orderless.stages.classifiers.kernel_svm import KernelSVM
lazy from orderless.stages.classifiers.ridge import CalibratedRidge
lazy from orderless.stages.classifiers.targets import is_numeric_target
lazy from orderless.stages.group_routing import fit_with_groups

type Label = str | int | float
type _Batch = list[NDArray[Any]]


@dataclass(frozen=True)
class Prediction:
    """The result for one image."""

    label: Label
    score: float
    """The decision value of `label`."""
    probability: float | None = None
    """None if the classifier gives no probabilities."""
    others: tuple[Prediction, ...] = ()
    """The next best labels, if more than one was requested."""
    novel: bool | None = None
    """Whether the image is unlike the training images; None if the model cannot detect that."""


class _Outputs(NamedTuple):
    """The results for a batch of vectors."""

    decisions: Scores
    probabilities: Scores | None
    novelty_scores: Scores | None


class EncoderSelection(Stage, Protocol):
    """Chooses part of an encoder by the validation error of a whole model."""

    def fit(
        self,
        images: list[ImageInput],
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        model: ImageClassifier,
    ) -> Self:
        """Train and validate variants of the unfitted `model`."""

    def with_best_vocabulary(self, encoder: Encoder, /) -> Encoder:
        """Return an unfitted copy of `encoder` that keeps the chosen vocabulary."""


def _has_probabilities(model: ImageClassifier) -> bool:
    return hasattr(getattr(model, "classifier_", model.classifier), "predict_proba")


class ImageClassifier(BaseClassifier):
    """Classifies paths, arrays, PIL images or `LocalFeatures`, of any sizes.

    Unlike a `Pipeline` of the same two parts, it refuses bad labels before reading an image, and
    predicts batch by batch, in constant memory. One `BadImagesError` names every bad image.

    Parameters
    ----------
    encoder : encoder, optional
        The default is `ImageEncoder()`.
    classifier : classifier, optional
        Any scikit-learn classifier that has `decision_function`. The default is `KernelSVM()`.
    selection : VocabularySelection, optional
        Chooses the vocabulary by validation error.
    detect_copies : bool
        Keep identical, resized, recompressed, cropped, flipped, rotated and brightened copies of an
        image on one side of every split. If no stage has an inner split, `fit` examines only the
        references of the novelty detector.
    novel_fraction : float
        The fraction of ordinary images that are flagged as novel. 0 disables novelty detection.

    Attributes
    ----------
    encoder_, classifier_, selection_ : stages
        The fitted copies.
    novelty_ : NoveltyDetector or None
        None if it is disabled, or there are fewer than 4 distinct training images.
    classes_ : array of shape (n_classes,)
        The sorted labels.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        encoder: Encoder | None = None,
        classifier: Classifier | None = None,
        selection: EncoderSelection | None = None,
        *,
        detect_copies: bool = True,
        novel_fraction: float = DEFAULT_NOVEL_FRACTION,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.selection = selection
        self.detect_copies = detect_copies
        self.novel_fraction = novel_fraction

    def fit(
        self, images: Iterable[ImageInput], labels: ArrayLike, groups: ArrayLike | None = None
    ) -> Self:
        """Train the encoder, and then the classifier on its outputs.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.
        labels : array of shape (n,)
            Strings or integers, of at least two classes.
        groups : array of shape (n,), optional
            Images of one group stay on one side of every inner validation split. They are merged
            with the groups of copies.

        Returns
        -------
        ImageClassifier
            The model itself.
        """
        images = as_image_list(images)
        classes, class_indices = encode_labels(labels, len(images))
        encoder: Encoder = clone_or_default(self.encoder, ImageEncoder)
        classifier: Classifier = clone_or_default(self.classifier, KernelSVM)
        if encoder.output_ndim > 1 and not get_tags(classifier).input_tags.three_d_array:
            raise SettingError("significance maps need a GroupClassifier, as in recipe groups")
        check_training_size(classifier, len(images), length=0)
        check_novel_fraction(self.novel_fraction)
        check_choice("detect_copies", self.detect_copies, (True, False))

        has_split = self.selection is not None or has_inner_split(encoder, classifier)
        detect_copies = self.detect_copies and has_split
        grouping = Grouping.from_images(images, groups, detect_copies=detect_copies)
        groups = grouping.get_fit_groups()

        selection = None
        if self.selection is not None:
            selection = clone_stage(self.selection)
            candidate = ImageClassifier(encoder, classifier, detect_copies=False, novel_fraction=0)
            with grouping.report_copies_as_cause():
                selection.fit(images, labels, groups, model=candidate)
            encoder = selection.with_best_vocabulary(encoder)

        # An encoder would take mostly distinct integers for a numeric target.
        encoder_labels = np.asarray(labels, str) if is_numeric_target(labels) else labels
        vectors = fit_encoder(encoder, images, encoder_labels, groups, classifier)
        fit_with_groups(classifier, vectors, labels, groups)

        self.novelty_ = fit_novelty_detector(
            encoder,
            images,
            vectors,
            class_indices,
            grouping,
            novel_fraction=self.novel_fraction,
            detect_copies=self.detect_copies,
        )
        self.encoder_ = encoder
        self.classifier_ = classifier
        self.selection_ = selection
        self.classes_ = classes
        return self

    def transform(self, images: Iterable[ImageInput]) -> NDArray[Any]:
        """Compute the classifier's input.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.

        Returns
        -------
        array of shape (n, length)
            Each image's vector; with `SignificanceMaps`, its map.
        """
        check_is_fitted(self)
        return self.encoder_.transform(images)

    def decision_function(self, images: Iterable[ImageInput]) -> Scores:
        """Compute the decision values.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.

        Returns
        -------
        array of shape (n, n_classes)
            For two classes the shape is (n,), and a positive value means the second.
        """
        check_is_fitted(self)
        results = self.encoder_.transform_each(images, self._compute_decisions)
        return np.array(list(unwrap_results(results)))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, images: Iterable[ImageInput]) -> Scores:
        """Compute the class probabilities, if the classifier has them.

        They fall towards uniform for an image that is unlike the training images.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.

        Returns
        -------
        array of shape (n, n_classes)
            The columns are in the order of `classes_`.
        """
        probabilities: Scores = self.predict_decisions_and_probabilities(images)[1]
        return probabilities

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_decisions_and_probabilities(
        self, images: Iterable[ImageInput]
    ) -> tuple[Scores, Scores]:
        """Give the results of `decision_function` and `predict_proba`, but encode each image once.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.

        Returns
        -------
        decisions, probabilities : arrays
            Each has a row for each image.
        """
        check_is_fitted(self)
        rows = list(unwrap_results(self.encoder_.transform_each(images, self._compute_output_rows)))
        return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])

    def compute_novelty(self, vectors: NDArray[Any]) -> Scores | None:
        """Score how much encoded images differ from the training images.

        Parameters
        ----------
        vectors : array of shape (n, length)
            Results of `transform`.

        Returns
        -------
        array of shape (n,), or None
            About 0 for a typical image, and above 1 for a novel one. None without `novelty_`.
        """
        check_is_fitted(self)
        detector: NoveltyDetector | None = getattr(self, "novelty_", None)  # Format 1 has none.
        if detector is None:
            return None
        return detector.compute_scores(vectors.reshape(len(vectors), -1))

    def predict_each(
        self, images: Iterable[ImageInput], top: int = 1
    ) -> Iterator[Prediction | ImageError]:
        """Classify images as a stream.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.
        top : int
            The number of labels to give for each image.

        Yields
        ------
        Prediction or ImageError
            Each image's error, or its `label`, `score`, `probability`, `novel` and `top` − 1
            `others`.
        """
        check_is_fitted(self)
        check_integer("top", top, 1)
        yield from self.encoder_.transform_each(images, partial(self._predict_batch, top))

    def predict_map(
        self, image: ImageLike, *, window: int | None = None, smoothing: float | None = None
    ) -> NDArray[np.uint8]:
        """Label each pixel of an image that is larger than the training images.

        Parameters
        ----------
        image : path, array or PIL image
            An image of up to 250 megapixels. `write_class_map` takes larger ones.
        window : int, optional
            The side of a training image in pixels of `image`. By default, their resolutions are
            equal.
        smoothing : float, optional
            Multiplies the cost of a boundary. The default is 1, and 0 keeps the smallest regions.

        Returns
        -------
        uint8 array of shape (height, width)
            An index into `classes_`, or 255 where the image is novel or has no data.
        """
        return predict_class_map(self, image, window, smoothing)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        return tags

    def _compute_decisions(self, vectors: _Batch) -> Scores:
        return self.classifier_.decision_function(np.stack(vectors))

    def _compute_outputs(self, batch: _Batch) -> _Outputs:
        vectors = np.stack(batch)
        decisions = self.classifier_.decision_function(vectors)
        novelty_scores = self.compute_novelty(vectors)
        if isinstance(self.classifier_, CalibratedClassifier):
            probabilities = self.classifier_.compute_probabilities(decisions)
        elif _has_probabilities(self):
            probabilities = cast(ProbabilisticClassifier, self.classifier_).predict_proba(vectors)
        else:
            return _Outputs(decisions, None, novelty_scores)
        if novelty_scores is not None and self.novelty_ is not None:
            if isinstance(self.classifier_, CalibratedRidge):
                quantiles = self.classifier_.margin_quantiles_
                probabilities = limit_by_margin(probabilities, decisions, quantiles)
            probabilities = self.novelty_.shrink_probabilities(probabilities, novelty_scores)
        return _Outputs(decisions, probabilities, novelty_scores)

    def _compute_output_rows(self, batch: _Batch) -> Iterator[tuple[Scores, Scores]]:
        decisions, probabilities, _ = self._compute_outputs(batch)
        assert probabilities is not None
        return zip(decisions, probabilities, strict=True)

    def _predict_batch(self, top: int, batch: _Batch) -> Iterator[Prediction]:
        decisions, probabilities, novelty_scores = self._compute_outputs(batch)
        labels = self.classes_.tolist()
        for row, scores in enumerate(to_class_scores(decisions)):
            is_novel = None
            if novelty_scores is not None:
                is_novel = bool(novelty_scores[row] > NOVELTY_THRESHOLD)
            best, *others = (
                Prediction(
                    label=labels[index],
                    score=float(scores[index]),
                    probability=None if probabilities is None else float(probabilities[row, index]),
                    novel=is_novel,
                )
                for index in np.argsort(-scores, kind="stable")[:top]
            )
            yield replace(best, others=tuple(others))
