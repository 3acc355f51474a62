"""One-against-all support vector machines: f(z) = Σ αᵢ yᵢ κ(z, zᵢ) + b for each class.

All binary classifiers use one kernel matrix. The prediction is the class with the maximum f.
"""

from collections.abc import Collection
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.svm import SVC

from orderless._runtime.arrays import Floats, as_matrix, check_feature_count, check_memory
from orderless._runtime.errors import DataError
from orderless._runtime.parallel import map_rows
from orderless._runtime.parameters import check_number
from orderless.stages.base import clone_or_default
from orderless.stages.classifiers.decisions import (
    BaseClassifier,
    Scores,
    as_decisions,
    get_positive_classes,
)
from orderless.stages.classifiers.targets import Targets, validate_targets
from orderless.stages.kernels.intersection import IntersectionKernel
from orderless.stages.protocols import Kernel

MAX_IMAGES = 20_000
"""The kernel matrix takes 8 n² bytes, which is 3.2 GB at this limit."""


def _has_intersection_kernel(svm: KernelSVM) -> bool:
    kernel = getattr(svm, "kernel_", svm.kernel)
    return kernel is None or isinstance(kernel, IntersectionKernel)


class KernelSVM(BaseClassifier):
    """A support vector machine for each class, against all the others.

    Parameters
    ----------
    kernel : kernel or None
        Its `transform` returns the similarities to the samples given to `fit`, and its
        `keep(indices)` discards all other samples. None is `IntersectionKernel()`.
    C : float
        The cost of a margin violation. The default suits histograms that sum to 1.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.
    kernel_ : kernel
        The fitted copy, which stores only the support vectors.
    dual_coef_ : array of shape (n_classes, n_support)
        αᵢ yᵢ for each support vector; one row for two classes.
    intercept_ : array of shape (n_classes,)
        The intercepts; one value for two classes.

    Examples
    --------
    >>> KernelSVM().fit([[0.9, 0.1], [0.2, 0.8]], ["a", "b"]).predict([[0.3, 0.7]]).tolist()
    ['b']
    """

    def __init__(self, kernel: Kernel[Any] | None = None, C: float = 10.0) -> None:
        self.kernel = kernel
        self.C = C

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.positive_only = _has_intersection_kernel(self)
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of features of the training vectors, if the kernel has a fixed number."""
        if isinstance(self.kernel_, IntersectionKernel):
            return int(self.kernel_.vectors_.shape[1])
        return int(cast(Any, self.kernel_).n_features_in_)

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters and the size of the training set, before it is encoded.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_number("C", self.C)
        if n_images > MAX_IMAGES:
            raise DataError(
                f"a kernel SVM trains on at most {MAX_IMAGES:,} images, not {n_images:,}; "
                "use a linear classifier, as recipes auto and scspm do"
            )
        check_memory(n_images, length, extra_bytes=8 * n_images**2)

    def fit(
        self,
        X: ArrayLike | Collection[object],
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Compute the kernel matrix, and train the binary classifiers.

        Parameters
        ----------
        X : array of shape (n, n_features), or list
            Non-negative histograms, or the n samples that `kernel` takes.
        y : array of shape (n,)
            Strings or integers, of at least two classes.
        sample_weight : array of shape (n,), optional
            Non-negative frequencies: an integer weight is equivalent to repeating the row.

        Returns
        -------
        KernelSVM
            The classifier itself.
        """
        kernel: Kernel[Any] = clone_or_default(self.kernel, IntersectionKernel)
        is_histogram_kernel = isinstance(kernel, IntersectionKernel)
        samples = as_matrix("vectors", cast(ArrayLike, X)) if is_histogram_kernel else X
        sample_count = len(cast(Collection[object], samples))
        self.check_fit(sample_count)
        targets = validate_targets(y, sample_count, sample_weight)
        gram = kernel.fit_transform(targets.select_rows(samples))

        positive_classes = get_positive_classes(len(targets.classes))
        solutions = np.empty((len(positive_classes), len(gram) + 1))
        fit_batch = partial(_fit_binary_classifiers, gram, targets, self.C)
        map_rows(
            fit_batch, positive_classes, solutions, max_size=1, title="Training the classifier"
        )
        support_indices = np.flatnonzero(solutions[:, :-1].any(axis=0))
        kernel.keep(support_indices)
        self.classes_ = targets.classes
        self.kernel_ = kernel
        self.dual_coef_ = solutions.take(support_indices, axis=1)
        self.intercept_ = solutions[:, -1].copy()
        return self

    def decision_function(self, X: ArrayLike | Collection[object]) -> Scores:
        """Compute the decision values.

        Parameters
        ----------
        X : array of shape (n, n_features), or list
            Non-negative histograms, or the n samples that `kernel` takes.

        Returns
        -------
        array of shape (n, n_classes)
            For two classes the shape is (n,), and a positive value means the second.
        """
        check_is_fitted(self)
        if _has_intersection_kernel(self):
            X = as_matrix("vectors", cast(ArrayLike, X))
            check_feature_count(self, X, self.n_features_in_)
        # BLAS is avoided because its rounding depends on the batch size and the thread count.
        scores: Scores = np.einsum("is,cs->ic", self.kernel_.transform(X), self.dual_coef_)
        return as_decisions(scores + self.intercept_)

    @available_if(_has_intersection_kernel)  # type: ignore[untyped-decorator]
    def terms(self, vector: Floats, column: int) -> Floats:
        """Compute the contribution of each feature to one decision value.

        Parameters
        ----------
        vector : float32 array of shape (n_features,)
            One sample.
        column : int
            The column of `decision_function`; 0 for two classes.

        Returns
        -------
        array of shape (n_features,)
            Their sum plus `intercept_[column]` is the decision value.
        """
        return cast(IntersectionKernel, self.kernel_).terms(vector, self.dual_coef_[column])


def _fit_binary_classifiers(
    gram: Scores, targets: Targets, C: float, positive_classes: range
) -> Scores:
    """Return a row for each positive class: αᵢ yᵢ for every sample, followed by b."""
    solutions = np.zeros((len(positive_classes), len(gram) + 1))
    for solution, positive_class in zip(solutions, positive_classes, strict=True):
        # Without a seed, SVC draws an unused one from NumPy's global generator.
        svm = SVC(C=C, kernel="precomputed", random_state=0)
        with config_context(assume_finite=True):
            svm.fit(gram, targets.class_indices == positive_class, targets.sample_weight)
        solution[svm.support_] = svm.dual_coef_[0]
        solution[-1] = svm.intercept_[0]
    return solutions
