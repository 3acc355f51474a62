"""Classifies boolean maps with co-occurrence groups that are learned for each class.

The paper's form has one model for each class. Its decision rules are maximum likelihood, and an SVM
on the likelihoods of all groups of all classes.

The full form has three models for each class, with groups of half, once and twice the size. It also
uses each map shifted by ±1 along each axis on which neighbours are correlated. The likelihood rule
averages log-likelihoods over the models and likelihoods over the shifts. The SVM's input is the
leading principal components of the groups' densities; it trains on all shifts and averages them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.utils.extmath import randomized_svd

from orderless._numerics.grouping import merge_groups
from orderless._numerics.projection import project_rows
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import SettingError
from orderless._runtime.parallel import map_batches, map_each
from orderless._runtime.parameters import check_choice, check_integer, make_rng
from orderless.stages.base import clone_or_default, clone_stage
from orderless.stages.classifiers.decisions import BaseClassifier, Scores
from orderless.stages.classifiers.least_squares import LeastSquaresSVM
from orderless.stages.classifiers.targets import validate_targets
from orderless.stages.cooccurrence.grid import Maps, compute_neighbour_correlations
from orderless.stages.cooccurrence.groups import CooccurrenceGroups, as_maps, validate_maps
from orderless.stages.protocols import Classifier, SizeLimitedClassifier
lazy from orderless.stages.group_routing import fit_with_groups

_COMPONENT_COUNT = 60
_MIN_SHIFT_CORRELATION = 0.1
"""Above this correlation of neighbours, a shift is assumed to preserve the class of a map."""
_MAX_PCA_SAMPLE_VALUES = 2**24
_MIN_PCA_SAMPLE_MAPS = 256
_MAX_BATCH_VALUES = 2**20


class GroupClassifier(TransformerMixin, BaseClassifier):
    """Classifies boolean maps of one shape, such as those of `SignificanceMaps`.

    Parameters
    ----------
    group_size : int
        The number of coefficients in a co-occurrence group.
    rule : "svm" or "map"
        "map" predicts the class of maximum likelihood, which assumes a uniform class prior.
    form : "full" or "paper"
        "paper" has one model for each class. "full" has three group sizes, and uses shifted maps.
    svm : classifier or None
        The classifier of the rule "svm". It needs a `decision_function`. None is
        `LeastSquaresSVM()`.
    random_state : int or None
        Seeds the models, the sample for the principal components, and the default `svm`.
    binarize : float or None
        If set, numeric input is accepted, and values above this threshold are significant. With
        None, values other than 0 and 1 are an error. Boolean input is always used unchanged.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.
    models_ : list of `CooccurrenceGroups`
        One for each group size and class, ordered by size and then by class.
    svm_ : classifier or None
        The fitted copy of `svm`, or None for the rule "map".

    Examples
    --------
    >>> maps = np.array([[1, 1, 0, 0], [0, 0, 1, 1]] * 5, bool)
    >>> GroupClassifier(group_size=2).fit(maps, ["a", "b"] * 5).predict([[0, 0, 1, 0]]).tolist()
    ['b']
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        group_size: int = 14,
        rule: Literal["svm", "map"] = "svm",
        form: Literal["full", "paper"] = "full",
        svm: Classifier | None = None,
        random_state: int | None = 0,
        binarize: float | None = None,
    ) -> None:
        self.group_size = group_size
        self.rule = rule
        self.form = form
        self.svm = svm
        self.random_state = random_state
        self.binarize = binarize

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.three_d_array = True
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of coefficients in one map."""
        return self.models_[0].n_features_in_

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters and the size of the training set, before it is encoded.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_integer("group_size", self.group_size, min_value=1)
        check_choice("rule", self.rule, ("svm", "map"))
        check_choice("form", self.form, ("full", "paper"))
        is_one_vs_one = getattr(self.svm, "decision_function_shape", None) == "ovo"
        if self.svm is not None and (is_one_vs_one or not hasattr(self.svm, "decision_function")):
            raise SettingError(
                "svm must have a decision_function with one column for each class, "
                f"but got {self.svm!r}"
            )
        if isinstance(self.svm, SizeLimitedClassifier):
            self.svm.check_fit(n_images)

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the co-occurrence groups of each class, and then train `svm`.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.
        y : array of shape (n,)
            Strings or integers, of at least two classes.
        groups : array of shape (n,), optional
            If `svm` cross-validates, maps with equal values stay on one side of every split. The
            shifted copies of a map always do.

        Returns
        -------
        GroupClassifier
            The classifier itself.
        """
        maps = as_maps(X, binarize=self.binarize)
        rng = make_rng(self.random_state)
        self.check_fit(len(maps))
        targets = validate_targets(y, len(maps))
        sample_groups = merge_groups(np.arange(len(maps)), groups)

        maps_by_class = [maps[targets.class_indices == c] for c in range(len(targets.classes))]
        jobs = [
            (model, class_maps) for model in self._make_models(rng) for class_maps in maps_by_class
        ]
        with single_threaded_blas:
            self.models_: list[CooccurrenceGroups] = list(
                map_each(_fit_model, jobs, "Learning groups")
            )
        is_full_form = self.form == "full"
        correlations = compute_neighbour_correlations(maps) if is_full_form else []
        self.shift_axes_ = [
            axis
            for axis, correlation in enumerate(correlations, start=1)
            if correlation > _MIN_SHIFT_CORRELATION
        ]
        has_svm = self.rule == "svm"
        self.components_ = self._fit_components(maps, rng) if is_full_form and has_svm else None
        self.svm_ = self._fit_svm(maps, targets.class_indices, sample_groups) if has_svm else None
        self.classes_ = targets.classes
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Compute the input vectors of `svm`.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.

        Returns
        -------
        float32 array of shape (n, length)
            The principal components for the full form with the rule "svm"; otherwise the
            log-likelihood of each group of each model.
        """
        return self._apply_in_batches(self._compute_vectors, X)

    def decision_function(self, X: ArrayLike) -> Scores:
        """Compute the decision values. With the rule "map", they are log-likelihoods.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.

        Returns
        -------
        array of shape (n, n_classes)
            For two classes the shape is (n,), and a positive value means the second.
        """
        return self._apply_in_batches(self._compute_decisions, X)

    def _apply_in_batches[Scalar: np.generic](
        self, function: Callable[[Maps], NDArray[Scalar]], X: ArrayLike
    ) -> NDArray[Scalar]:
        check_is_fitted(self)
        maps = validate_maps(self, X, self.models_[0].groups_.shape, self.binarize)
        max_size = _MAX_BATCH_VALUES // maps[0].size
        return np.concatenate(list(map_batches(function, maps, min_size=8, max_size=max_size)))

    def _make_models(self, rng: np.random.Generator) -> Iterator[CooccurrenceGroups]:
        """Yield an unfitted model for each group size."""
        is_paper_form = self.form == "paper"
        size = self.group_size
        for group_size in [size] if is_paper_form else [(size + 1) // 2, size, 2 * size]:
            model = CooccurrenceGroups(group_size, random_state=int(rng.integers(2**31)))
            if is_paper_form:
                model.neighbours = 0
            yield model

    def _generate_shifts(self, maps: Maps) -> Iterator[Maps]:
        """Yield `maps`, and then `maps` shifted by ±1 along each of `shift_axes_`."""
        yield maps
        for axis in self.shift_axes_:
            for offset in (-1, 1):
                yield maps.take(np.arange(maps.shape[axis]) + offset, axis, mode="clip")

    def _fit_components(self, maps: Maps, rng: np.random.Generator) -> Floats:
        """Return the principal components of the group densities, as weights of the coefficients.

        Densities are linear in a map, so each component is one row of weights.
        """
        column_ends = np.cumsum([len(model.sizes_) for model in self.models_])
        sample_size = max(_MIN_PCA_SAMPLE_MAPS, _MAX_PCA_SAMPLE_VALUES // column_ends[-1])
        sample = maps[rng.permutation(len(maps))[:sample_size]]
        densities = np.hstack(
            [model.counts(sample) / model.sizes_ for model in self.models_], dtype=np.float32
        )
        densities -= densities.mean(axis=0)
        with single_threaded_blas:
            _, _, axes = randomized_svd(densities, _COMPONENT_COUNT, n_iter=3, random_state=0)
        weights = np.zeros((len(axes), maps[0].size), np.float32)
        for model, model_axes in zip(self.models_, np.hsplit(axes, column_ends[:-1]), strict=True):
            weights += (model_axes / model.sizes_)[:, model.groups_.ravel()]
        return weights

    def _fit_svm(
        self, maps: Maps, class_indices: NDArray[np.intp], sample_groups: NDArray[np.intp]
    ) -> Classifier:
        """Return a copy of `svm` fitted on all shifts, each in the group of its original map."""
        vectors_by_shift = [self.transform(shifted) for shifted in self._generate_shifts(maps)]
        shift_count = len(vectors_by_shift)
        make_default = partial(LeastSquaresSVM, random_state=self.random_state)
        svm: Classifier = clone_or_default(self.svm, make_default)
        fit_with_groups(
            svm,
            np.concatenate(vectors_by_shift),
            np.tile(class_indices, shift_count),
            np.tile(sample_groups, shift_count),
        )
        return svm

    def _compute_vectors(self, maps: Maps) -> Floats:
        if self.components_ is not None:
            return project_rows(maps.reshape(len(maps), -1).astype(np.float32), self.components_)
        return np.hstack([model.transform(maps) for model in self.models_], dtype=np.float32)

    def _compute_decisions(self, maps: Maps) -> Scores:
        shifts = self._generate_shifts(maps)
        if self.svm_ is not None:
            vectors_by_shift = map(self._compute_vectors, shifts)
            decisions = [self.svm_.decision_function(vectors) for vectors in vectors_by_shift]
            return np.asarray(sum(decisions) / len(decisions))
        log_likelihoods = [self._compute_log_likelihoods(shifted) for shifted in shifts]
        scores: Scores = logsumexp(log_likelihoods, axis=0) - np.log(len(log_likelihoods))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _compute_log_likelihoods(self, maps: Maps) -> Scores:
        """Return the mean over the group sizes, of shape (n, n_classes)."""
        model_scores = np.column_stack([model.score_samples(maps) for model in self.models_])
        class_scores: Scores = model_scores.reshape(len(maps), -1, len(self.classes_)).mean(axis=1)
        return class_scores


def _fit_model(job: tuple[CooccurrenceGroups, Maps]) -> CooccurrenceGroups:
    model, maps = job
    return clone_stage(model).fit(maps)
