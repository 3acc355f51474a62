"""The base class of linear classifiers, whose prediction time is independent of training size."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from orderless._numerics.projection import project_rows
from orderless._runtime.arrays import Floats, as_matrix, check_feature_count
from orderless._runtime.parallel import map_rows
from orderless.stages.classifiers.decisions import BaseClassifier, Scores, as_decisions


class LinearClassifier(BaseClassifier):
    """A classifier whose decision values are `X @ coef_.T + intercept_`."""

    coef_: Floats
    intercept_: Scores

    @property
    def n_features_in_(self) -> int:
        """The number of features of the training vectors."""
        return int(self.coef_.shape[1])

    def decision_function(self, X: ArrayLike) -> Scores:
        """Compute the decision values.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The vectors to classify.

        Returns
        -------
        array of shape (n, n_classes)
            For two classes the shape is (n,), and a positive value means the second.
        """
        check_is_fitted(self)
        vectors = as_matrix("vectors", X)
        check_feature_count(self, vectors, self.n_features_in_)
        scores = np.empty((len(vectors), len(self.coef_)))
        map_rows(self._project_vectors, vectors, scores, min_size=64, max_size=256)
        return as_decisions(scores + self.intercept_)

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
        contributions: Floats = self.coef_[column] * vector
        return contributions

    def _project_vectors(self, vectors: Floats) -> Floats:
        return project_rows(vectors, self.coef_)
