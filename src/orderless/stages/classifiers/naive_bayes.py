"""Multinomial Naive Bayes (Csurka, Dance, Fan, Willamowski and Bray 2004), in log space.

score of class C = log P(C) + Σₜ N(t) log P(vₜ | C),
P(vₜ | C) = (s + count of word t in C) / (s·M + count of all words in C).
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import ClassifierTags, Tags
lazy from sklearn.naive_bayes import MultinomialNB

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import as_histograms
from orderless._runtime.parameters import check_number
from orderless.stages.classifiers.linear import LinearClassifier
from orderless.stages.classifiers.targets import validate_targets


class NaiveBayes(LinearClassifier):
    """scikit-learn's `MultinomialNB` as a linear model. It expects counts: `statistic="sum"`.

    Parameters
    ----------
    smoothing : float
        The pseudocount that is added to each count; 1 is Laplace's rule.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.
    coef_ : array of shape (n_classes, n_features)
        log P(vₜ | C); for two classes one row, the second class's minus the first's.
    intercept_ : array of shape (n_classes,)
        log P(C); for two classes one value, the second class's minus the first's.

    Examples
    --------
    >>> NaiveBayes().fit([[9, 1], [2, 8]], ["a", "b"]).predict([[1, 3]]).tolist()
    ['b']
    """

    def __init__(self, smoothing: float = 1.0) -> None:
        self.smoothing = smoothing

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.positive_only = True
        # As for MultinomialNB: scikit-learn's reference data set does not consist of counts.
        tags.classifier_tags = ClassifierTags(poor_score=True)
        return tags

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters, before the training set is encoded.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_number("smoothing", self.smoothing)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the class priors and the word probabilities.

        Parameters
        ----------
        X : array of shape (n, n_features)
            Non-negative word counts.
        y : array of shape (n,)
            Strings or integers, of at least two classes.
        sample_weight : array of shape (n,), optional
            Non-negative frequencies: an integer weight is equivalent to repeating the row.

        Returns
        -------
        NaiveBayes
            The classifier itself.
        """
        counts = as_histograms(X)
        self.check_fit(len(counts))
        targets = validate_targets(y, len(counts), sample_weight)
        model = MultinomialNB(alpha=self.smoothing)
        with single_threaded_blas:
            model.fit(targets.select_rows(counts), targets.class_indices, targets.sample_weight)
        log_likelihoods = model.feature_log_prob_
        log_priors = model.class_log_prior_
        if len(targets.classes) == 2:
            log_likelihoods = np.diff(log_likelihoods, axis=0)
            log_priors = np.diff(log_priors)
        self.classes_ = targets.classes
        self.coef_ = log_likelihoods.astype(np.float32)
        self.intercept_ = log_priors
        return self
