"""Weights for the values of a pooled vector, and its normalisation (Sivic and Zisserman 2003).

idf = ln((N + 1) / max(n, 1)) for a value that is non-zero in n of N training images. It is finite
for a word that occurs in no image, and positive for a word that occurs in all images, which is
common with dense sampling.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import Floats, as_matrix, check_feature_count
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_choice

_VALIDATION_BATCH_SIZE = 2**18
"""The approximate number of values that `fit` validates at a time."""


class WordWeighting(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Weights and normalises vectors. In a pyramid, each word of each cell has a separate idf.

    Parameters
    ----------
    scheme : {"tf", "binary", "tf-idf"}
        "tf" keeps the pooled values, "binary" sets the non-zero values to 1, and "tf-idf"
        multiplies the values by `idf_`.
    norm : {None, "l1", "l2"}
        The norm in which each weighted vector is scaled to 1.

    Attributes
    ----------
    idf_ : float32 array of shape (length,), or None
        The inverse document frequencies; None unless `scheme` is "tf-idf".

    Examples
    --------
    >>> WordWeighting("binary", "l1").fit_transform([[3, 0, 1]]).tolist()
    [[0.5, 0.0, 0.5]]
    """

    def __init__(
        self,
        scheme: Literal["tf", "binary", "tf-idf"] = "tf",
        norm: Literal["l1", "l2"] | None = None,
    ) -> None:
        self.scheme = scheme
        self.norm = norm

    @property
    def n_features_in_(self) -> int:
        """The length of the training vectors. It is undefined if `fit` did not read them."""
        if self.idf_ is not None:
            return len(self.idf_)
        if "n_features_in_" not in vars(self):
            raise AttributeError("n_features_in_ is undefined, because fit read no vectors")
        return int(vars(self)["n_features_in_"])

    @n_features_in_.setter
    def n_features_in_(self, feature_count: int) -> None:
        vars(self)["n_features_in_"] = feature_count  # The model file stores it under this name.

    def check_fit(self) -> None:
        """Raise `SettingError` if a parameter is invalid."""
        check_choice("scheme", self.scheme, ("tf", "binary", "tf-idf"))
        check_choice("norm", self.norm, (None, "l1", "l2"))

    def fit(self, X: ArrayLike | Iterable[ArrayLike], y: object = None) -> Self:
        """Learn the inverse document frequencies, if `scheme` is "tf-idf".

        Parameters
        ----------
        X : array of shape (n_images, length), or iterator of arrays of shape (length,)
            The training vectors. An iterator is consumed only for "tf-idf", one vector at a time.
        y : object
            Ignored.

        Returns
        -------
        WordWeighting
            The weighting itself.
        """
        self.check_fit()
        vectors = X if _is_stream(X) else _check_training_matrix(X)
        self.idf_ = _learn_idf(vectors) if self.scheme == "tf-idf" else None
        vars(self).pop("n_features_in_", None)
        if self.idf_ is None and isinstance(vectors, np.ndarray):
            self.n_features_in_ = vectors.shape[1]
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Weight and normalise a copy of each vector.

        Parameters
        ----------
        X : array of shape (n_images, length)
            The pooled vectors.

        Returns
        -------
        float32 array of shape (n_images, length)
            The weighted vectors.
        """
        check_is_fitted(self)
        vectors = as_matrix("vectors", X).copy()
        if hasattr(self, "n_features_in_"):
            check_feature_count(self, vectors, self.n_features_in_)
        for vector in vectors:
            self.weigh(vector)
        return vectors

    def weigh(self, vector: Floats) -> Floats:
        """Weight and normalise one vector in place, without validation.

        Parameters
        ----------
        vector : float32 array of shape (length,)
            The pooled vector.

        Returns
        -------
        float32 array of shape (length,)
            The same array.
        """
        if self.scheme == "binary":
            vector[:] = vector != 0
        if self.idf_ is not None:
            vector *= self.idf_
        if self.norm:
            norm = abs(vector).sum() if self.norm == "l1" else np.sqrt(np.square(vector).sum())
            vector /= norm or 1
        return vector

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags


def _is_stream(X: object) -> TypeGuard[Iterable[ArrayLike]]:
    """Return whether `X` is an iterable of vectors that is neither a sequence nor an array."""
    return isinstance(X, Iterable) and not (isinstance(X, Sequence) or hasattr(X, "shape"))


def _check_training_matrix(X: ArrayLike | Iterable[ArrayLike]) -> Floats:
    """Return `X` as a validated matrix with at least one row, without copying a float32 array."""
    if isinstance(X, np.ndarray) and X.dtype == np.float32 and X.ndim == 2:
        # An encoder passes a column slice of all training vectors, which `as_matrix` would copy.
        for batch in np.array_split(X, X.size // _VALIDATION_BATCH_SIZE + 1):
            as_matrix("vectors", batch, writable=False)
        matrix = np.asarray(X)
    else:
        matrix = as_matrix("vectors", X)  # type: ignore[arg-type]
    if not len(matrix):
        raise DataError(f"fit requires at least 1 vector; got shape {matrix.shape}")
    return matrix


def _learn_idf(vectors: Iterable[ArrayLike]) -> Floats:
    """Return the idf of each value, from one pass over `vectors`."""
    image_count = 0
    document_frequencies = np.zeros(1, np.intp)
    for vector in vectors:
        shape = np.shape(vector)
        if len(shape) != 1 or (image_count and shape != document_frequencies.shape):
            raise DataError(
                f"vectors must be 1-D and of equal length; vector {image_count} has shape {shape}"
            )
        document_frequencies = document_frequencies + np.not_equal(vector, 0)
        image_count += 1
    return compute_idf(document_frequencies, image_count)


def compute_idf(document_frequencies: ArrayLike, n_images: int) -> Floats:
    """Return the idf of words that occur in `document_frequencies` of `n_images` images."""
    return np.array(np.log((n_images + 1) / np.maximum(document_frequencies, 1)), np.float32)
