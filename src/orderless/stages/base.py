"""scikit-learn conventions that several stages share."""

from collections.abc import Callable, Mapping
from typing import Any, Self, cast

from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Tags

from orderless.stages.protocols import Stage


class StatelessTransformer(TransformerMixin, BaseEstimator):
    """A transformer that learns nothing, and so works without `fit`."""

    def fit(self, X: object = None, y: object = None) -> Self:
        """Do nothing.

        Parameters
        ----------
        X, y : ignored
            They exist for scikit-learn's pipelines.

        Returns
        -------
        transformer
            The transformer itself.
        """
        return self

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.requires_fit = False
        return tags


class CompositeEstimator(BaseEstimator):
    """Exposes the parameters of stages that lie in a list or dictionary, as `name__parameter`."""

    def _get_named_stages(self) -> Mapping[str, Stage]:
        raise NotImplementedError

    def _is_exposed(self, path: str) -> bool:
        """Return whether users may read and set the parameter of a named stage at `path`."""
        return True

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool
            Include those of the nested stages.

        Returns
        -------
        dict
            Each value by its name, with `__` between the parts of a nested name.
        """
        params: dict[str, Any] = super().get_params(deep)  # type: ignore[no-untyped-call]
        return params | self._get_nested_params() if deep else params

    def set_params(self, **params: object) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : objects
            New values, by the names that `get_params` gives.

        Returns
        -------
        estimator
            The estimator itself.
        """
        # A new list or dictionary of stages is set first, as other keys may refer to its items.
        direct_params = {path: value for path, value in params.items() if "__" not in path}
        super().set_params(**direct_params)  # type: ignore[no-untyped-call]
        named_stages = self._get_named_stages()
        for path in sorted(params.keys() - direct_params.keys(), key=len):
            name, _, nested_path = path.partition("__")
            if name in named_stages and self._is_exposed(path):
                named_stages[name].set_params(**{nested_path: params[path]})
            else:
                super().set_params(**{path: params[path]})  # type: ignore[no-untyped-call]
        return self

    def _get_nested_params(self) -> dict[str, object]:
        return {
            f"{name}__{key}": value
            for name, stage in self._get_named_stages().items()
            for key, value in stage.get_params().items()
            if self._is_exposed(f"{name}__{key}")
        }


def clone_stage[T: Stage](stage: T) -> T:
    """Return an unfitted copy of `stage`."""
    return cast(T, clone(stage))


def clone_or_default[T: Stage](stage: T | None, make_default: Callable[[], T]) -> T:
    """Return an unfitted copy of `stage`, or `make_default()` if it is None."""
    return make_default() if stage is None else clone_stage(stage)


def is_stage_instance(value: object) -> bool:
    """Return whether `value` is an estimator, and not the class of one."""
    return isinstance(value, Stage) and not isinstance(value, type)


def list_nested_stages(estimator: Stage) -> list[Stage]:
    """Return `estimator` and every estimator among its nested parameters."""
    return list(filter(is_stage_instance, [estimator, *estimator.get_params().values()]))
