"""The interface of each type of stage.

A class needs no base class of ours to be a stage: it needs these members, and scikit-learn's
`get_params` and `set_params`, which `sklearn.base.BaseEstimator` provides.
"""

from collections.abc import Iterable
from typing import Any, Protocol, Self, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.frozen import FrozenEstimator

from orderless._runtime.arrays import Descriptors, Floats
lazy from orderless.io.images.reader import ImageLike
lazy from orderless.stages.coding.coder import Codes
lazy from orderless.stages.features.local import LocalFeatures

type ImageInput = ImageLike | LocalFeatures
"""An image, or features that stand in for one."""
type DescriptorInput = ArrayLike | Iterable[LocalFeatures]
"""A matrix of shape (n, d), or the features of several images."""
type VocabularySource = VocabularyLearner | FrozenEstimator | ArrayLike
"""A learner to train, or fixed words."""


@runtime_checkable
class Stage(Protocol):
    """An object that `sklearn.base.clone` can copy and that settings can change."""

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    def set_params(self, **params: object) -> Self: ...


class Extractor(Stage, Protocol):
    """Pixels → local features. It learns nothing."""

    @property
    def colour(self) -> bool:
        """Whether `describe` takes RGB of shape (height, width, 3) instead of grey."""

    def describe(self, pixels: Floats, /) -> LocalFeatures:
        """Return the features of one image. It may also take a `mask`: see features/masking.py."""


class DescriptorTransform(Stage, Protocol):
    """Local features → local features with other descriptors."""

    def fit_transform(self, features: list[LocalFeatures], /) -> list[LocalFeatures]:
        """Learn from a sample of features, and return it transformed."""

    def transform(self, features: list[LocalFeatures], /) -> list[LocalFeatures]:
        """Return one item for each image's features."""


class VocabularyLearner(Stage, Protocol):
    """Descriptors → words."""

    @property
    def words_(self) -> Descriptors:
        """The learned words, of shape (n_words, d)."""

    def fit(self, descriptors: DescriptorInput, y: None = None, /) -> Self:
        """Learn `words_`."""


class Coder(Stage, Protocol):
    """Local features → sparse (word, weight) assignments."""

    @property
    def words_(self) -> Descriptors:
        """The words of the vocabulary, of shape (n_words, d)."""

    def get_vocabulary(self) -> VocabularySource:
        """Return the `vocabulary` parameter, or the default learner if that is None."""

    def get_code_count(self) -> int:
        """Return the number of distinct values that `Codes.words` can have."""

    def check_fit(self) -> None:
        """Raise `SettingError` for invalid parameters, before any image is read."""

    def fit(self, descriptors: DescriptorInput, /) -> Self:
        """Learn the vocabulary."""

    def code(self, features: LocalFeatures, /) -> Codes:
        """Return the codes of one image's validated features."""


class Pooling(Stage, Protocol):
    """Codes → one vector, whose length does not depend on the image."""

    def check_fit(self) -> None:
        """Raise `SettingError` for invalid parameters, before any image is read."""

    def pool(self, codes: Codes, /) -> Floats:
        """Return a new vector for one image."""

    def attribute(self, codes: Codes, contributions: Floats, /) -> Floats:
        """Distribute one contribution for each vector value over `codes.weights`."""


class Weighting(Stage, Protocol):
    """A pooled vector → the weighted and normalised vector."""

    def check_fit(self) -> None:
        """Raise `SettingError` for invalid parameters, before any image is read."""

    def fit(self, vectors: Iterable[Floats], /) -> Self:
        """Learn the weights. Iterating `vectors` may encode every training image."""

    def weigh(self, vector: Floats, /) -> Floats:
        """Change `vector` in place, and return it."""


class Kernel[Items](Stage, Protocol):
    """Items → their similarities to the training items."""

    def fit_transform(self, items: Items, /) -> NDArray[np.float64]:
        """Store `items`, and return their kernel matrix, of shape (n, n)."""

    def transform(self, items: Items, /) -> NDArray[np.float64]:
        """Return the similarities to the stored items, of shape (len(items), n)."""

    def keep(self, indices: NDArray[np.intp], /) -> None:
        """Discard all stored items except those at `indices`."""


class Classifier(Stage, Protocol):
    """Vectors or maps → decision values. `fit` may also take `groups`."""

    def fit(self, X: NDArray[Any], y: ArrayLike, /) -> Self:
        """Learn from one row of `X` for each label in `y`."""

    def decision_function(self, X: NDArray[Any], /) -> NDArray[np.float64]:
        """Return shape (n, n_classes); for two classes (n,), positive for the second."""


@runtime_checkable
class SizeLimitedClassifier(Protocol):
    """A classifier that can refuse a training set before it is encoded."""

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Raise what `fit` would raise for `n_images` vectors; `length` is 0 while unknown."""


class ProbabilisticClassifier(Protocol):
    """A classifier with probabilities. scikit-learn's convention is to test it with `hasattr`."""

    def predict_proba(self, X: NDArray[Any], /) -> NDArray[np.float64]:
        """Return shape (n, n_classes)."""


@runtime_checkable
class CalibratedClassifier(Protocol):
    """A classifier whose probabilities are a function of its decision values."""

    def compute_probabilities(self, decisions: NDArray[np.float64], /) -> NDArray[np.float64]:
        """Return shape (n, n_classes) for the result of `decision_function`."""


@runtime_checkable
class AdditiveClassifier(Protocol):
    """A classifier whose decision value is an intercept plus one term for each vector value."""

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """One value for each column of decision values."""

    def terms(self, vector: Floats, column: int, /) -> Floats:
        """Return the terms of that column of decision values, in the shape of `vector`."""


def is_unfitted_learner(vocabulary: object) -> TypeGuard[VocabularyLearner]:
    """Return whether `vocabulary` still has to learn its words."""
    return isinstance(vocabulary, Stage) and not hasattr(vocabulary, "words_")
