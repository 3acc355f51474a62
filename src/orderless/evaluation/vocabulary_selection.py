"""Selects a vocabulary by the validation error of its classifier (Csurka and others 2004)."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from orderless._runtime.errors import SettingError
from orderless._runtime.parallel import open_progress_bar
from orderless._runtime.parameters import as_integer_list, check_integer, make_rng
from orderless.encoding.bad_images import report_all_bad_images
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.protocols import Encoder
from orderless.evaluation.metrics import Metrics
from orderless.evaluation.single_vocabulary import has_single_vocabulary
from orderless.evaluation.splits import folds
from orderless.models.classifier import EncoderSelection, ImageClassifier
from orderless.stages.base import clone_or_default, clone_stage
from orderless.stages.classifiers.decisions import to_class_scores
from orderless.stages.coding.hard import HardCoder
from orderless.stages.protocols import (
    Coder,
    ImageInput,
    Stage,
    VocabularyLearner,
    VocabularySource,
)

_FOLD_COUNT = 3
"""The first of this many folds is the validation set."""
_SEED_LIMIT = 2**31


class VocabularySelection(BaseEstimator):
    """Learns vocabularies of several sizes and seeds, and keeps the one with the lowest error.

    Each candidate is trained on two thirds of the training images and validated on the remainder.
    Pass it to `ImageClassifier(selection=...)`, which then trains its classifier on all the images.

    Parameters
    ----------
    sizes : sequence of int
        The values of `n_words` to try.
    restarts : int
        The number of vocabularies to learn at each size.
    random_state : int or None
        Seeds the validation split and the vocabularies.

    Attributes
    ----------
    sizes_ : array of shape (n_sizes,)
        The sorted sizes.
    errors_ : array of shape (n_sizes, restarts)
        The validation error of each candidate, with every class weighted equally.
    vocabulary_ : vocabulary learner
        The fitted learner with the minimum error. A tie is resolved by the smaller size.
    """

    def __init__(
        self,
        sizes: Sequence[int] = (100, 300, 1000),
        restarts: int = 3,
        random_state: int | None = 0,
    ) -> None:
        self.sizes = sizes
        self.restarts = restarts
        self.random_state = random_state

    def fit(
        self,
        images: list[ImageInput],
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        model: ImageClassifier,
    ) -> Self:
        """Train and validate a clone of `model` with each candidate vocabulary.

        Parameters
        ----------
        images : list of n images
            Paths, arrays, PIL images or `LocalFeatures`.
        labels : array of shape (n,)
            The class of each image.
        groups : array of shape (n,), optional
            Images of one group stay on one side of the validation split.
        model : ImageClassifier
            Its encoder must have a single vocabulary with the parameter `n_words`.

        Returns
        -------
        VocabularySelection
            The selection itself.
        """
        sizes = as_integer_list("sizes", self.sizes)
        encoder = _as_single_vocabulary_encoder(model.encoder)
        learner = _get_resizable_learner(encoder)
        check_integer("restarts", self.restarts, 1)

        rng = make_rng(self.random_state)
        labels = np.asarray(labels)
        split_seed = int(rng.integers(_SEED_LIMIT))
        train, validation = folds(labels, _FOLD_COUNT, random_state=split_seed, groups=groups)[0]
        train_images = [images[index] for index in train]
        train_groups = None if groups is None else np.asarray(groups)[train]
        validation_images = [images[index] for index in validation]

        errors = np.full((len(sizes), self.restarts), np.inf)
        with open_progress_bar("Choosing a vocabulary", errors.size) as advance:
            for (size_index, size), restart in product(enumerate(sizes), range(self.restarts)):
                seed = int(rng.integers(_SEED_LIMIT))
                vocabulary = clone_stage(learner).set_params(n_words=size, random_state=seed)
                candidate = clone_stage(model)
                candidate.encoder = _replace_vocabulary(encoder, vocabulary)
                with report_all_bad_images(images, candidate):
                    candidate.fit(train_images, labels[train], train_groups)
                    scores = to_class_scores(candidate.decision_function(validation_images))
                y_true = candidate.classes_.searchsorted(labels[validation])
                error = 1 - Metrics.from_scores(scores, y_true).mean_class_accuracy
                if error < errors.min():
                    best_coder = cast(ImageEncoder, candidate.encoder_).coder_
                errors[size_index, restart] = error
                advance(1)

        self.sizes_ = np.array(sizes)
        self.errors_ = errors
        self.vocabulary_: VocabularyLearner = best_coder.vocabulary_  # type: ignore[attr-defined]
        return self

    def with_best_vocabulary(self, encoder: Encoder) -> ImageEncoder:
        """Put the selected vocabulary into a clone of an encoder.

        Parameters
        ----------
        encoder : ImageEncoder
            An encoder with a single vocabulary. It is not modified.

        Returns
        -------
        ImageEncoder
            An unfitted encoder whose vocabulary is `vocabulary_`, frozen.
        """
        frozen_vocabulary = FrozenEstimator(self.vocabulary_)
        return _replace_vocabulary(_as_single_vocabulary_encoder(encoder), frozen_vocabulary)


if TYPE_CHECKING:
    _PROTOCOL_CHECK: EncoderSelection = VocabularySelection()


def _as_single_vocabulary_encoder(encoder: Encoder | None) -> ImageEncoder:
    """Return `encoder`, or raise `SettingError` if it has no single vocabulary."""
    if not has_single_vocabulary(encoder):
        raise SettingError(
            "selection chooses a vocabulary, but this recipe has no single vocabulary"
        )
    return encoder


def _clone_coder(encoder: ImageEncoder) -> Coder:
    """Return an unfitted copy of `encoder.coder`, or the default coder if that is None."""
    return clone_or_default(encoder.coder, HardCoder)


def _get_resizable_learner(encoder: ImageEncoder) -> VocabularyLearner:
    """Return the vocabulary learner of `encoder`. Raise `SettingError` if it lacks `n_words`."""
    learner = _clone_coder(encoder).get_vocabulary()
    if not isinstance(learner, Stage) or "n_words" not in learner.get_params():
        raise SettingError("selection varies n_words, which a tree or a fixed vocabulary lacks")
    return cast(VocabularyLearner, learner)


def _replace_vocabulary(encoder: ImageEncoder, vocabulary: VocabularySource) -> ImageEncoder:
    """Return an unfitted copy of `encoder` whose coder has `vocabulary`."""
    coder = _clone_coder(encoder).set_params(vocabulary=vocabulary)
    return clone_stage(encoder).set_params(coder=coder)
