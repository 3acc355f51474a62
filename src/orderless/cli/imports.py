"""Shortens the start-up of a command that needs only the base classes of scikit-learn."""

import pkgutil
import sys

_BASE_NAMES = (
    "sklearn.base:BaseEstimator",
    "sklearn.frozen:FrozenEstimator",
    "sklearn.utils:Tags",
    "sklearn.utils.validation:check_is_fitted",
)


def import_estimator_base() -> None:
    """Import `_BASE_NAMES`, with the import statements of their modules made lazy.

    These would load 270 more modules, such as data frame adapters and sparse solvers. The lazy
    import mode is process-wide, so only the command line may set it.
    """
    mode = sys.get_lazy_imports()
    import_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_is_sklearn_submodule)
    sys.set_lazy_imports("all")
    try:
        for name in _BASE_NAMES:
            pkgutil.resolve_name(name)
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)


def _is_sklearn_submodule(importer: str | None, _name: str, _fromlist: object) -> bool:
    """Exclude `sklearn` itself, which imports modules for their side effects."""
    return importer is not None and importer.startswith("sklearn.")
