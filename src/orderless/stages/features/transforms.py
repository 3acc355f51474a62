"""Descriptor transforms: RootSIFT, PCA and positions. Each maps `LocalFeatures` to others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from orderless._numerics.panels import allocate_aligned, as_panels, cache_per_array
from orderless._numerics.projection import get_word_panels, project_rows
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._numerics.tiles import WIDTH
from orderless._runtime.arrays import require_floats
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_choice, check_integer, check_number
from orderless.io.images.batches import map_images, unwrap_results
from orderless.stages.base import StatelessTransformer
from orderless.stages.features.chain import Chain, run_chain
from orderless.stages.features.local import (
    LocalFeatures,
    as_descriptors,
    check_feature_list,
    check_features,
)
from orderless.stages.protocols import DescriptorTransform

_MAX_PCA_SAMPLE_SIZE = 30_000
_VARIANCE_REGULARISATION = 0.01
"""This fraction of the mean variance is added to each variance before whitening."""
_get_origin_panels = cache_per_array(lambda origin: as_panels(origin[:, None], WIDTH)[:, 0])


class BaseTransform(TransformerMixin, BaseEstimator, ABC):
    """A descriptor transform that is a step of the fused kernel `run_chain`."""

    _chain_index: ClassVar[int]
    """The position of this step in the kernel's order of execution."""

    @abstractmethod
    def _extend_chain(self, chain: Chain, width: int, features: LocalFeatures) -> tuple[Chain, int]:
        """Return `chain` with this step enabled, and the output width for the input `width`."""

    def transform(self, features: Iterable[LocalFeatures]) -> list[LocalFeatures]:
        """Transform the descriptors of several images.

        Parameters
        ----------
        features : iterable of LocalFeatures
            One item for each image, with floating-point descriptors.

        Returns
        -------
        list of LocalFeatures
            The same features with new descriptors.
        """
        check_is_fitted(self)
        results = map_images(partial(_apply_fused_steps, [self]), check_feature_list(features))
        return list(unwrap_results(results))

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags


class RootSIFT(StatelessTransformer, BaseTransform):
    """Takes the square root of L1-normalised descriptors (Arandjelović and Zisserman 2012).

    Each result is scaled to the L2 norm of its input.

    Parameters
    ----------
    signed : bool
        False sums opposite orientations into 64 values, which are invariant to contrast inversion.
    mirror : bool
        Whether to mirror each descriptor to a canonical form, and record that in `mirrored`. An
        image and its mirror image then have the same features. This requires `DenseSIFT`'s layout.

    Examples
    --------
    >>> roots = RootSIFT().transform([LocalFeatures([[0, 9, 16]])])[0].descriptors
    >>> round(float(roots[0, 1] / roots[0, 2]), 2)
    0.75
    """

    _chain_index = 0

    def __init__(self, signed: bool = True, mirror: bool = False) -> None:
        self.signed = signed
        self.mirror = mirror

    def _extend_chain(self, chain: Chain, width: int, features: LocalFeatures) -> tuple[Chain, int]:
        check_choice("signed", self.signed, (False, True))
        check_choice("mirror", self.mirror, (False, True))
        if (self.mirror or not self.signed) and width != 128:
            raise DataError(
                f"mirror=True and signed=False require SIFT descriptors of 128 values, not {width}"
            )
        output_width = width if self.signed else 64
        return Chain(mirror=bool(self.mirror), unsigned=not self.signed, root=True), output_width


class PCA(BaseTransform):
    """Projects descriptors on their principal axes, scaled to a total variance of 1.

    Parameters
    ----------
    n_components : int
        The output dimension. Descriptors of a lower dimension keep theirs.
    whiten : float
        Each axis is divided by its standard deviation to this power, from 0 (no whitening) to 1.
    unit_length : bool
        Whether to scale each projected descriptor to an L2 norm of 1.
    min_variance : float
        An axis with less than this fraction of the first axis's variance gives 0.

    Attributes
    ----------
    components_ : float32 array of shape (n_components, d)
        The scaled principal axes.
    origin_ : float32 array of shape (n_components,)
        The projection of the mean.
    """

    _chain_index = 1

    def __init__(
        self,
        n_components: int = 78,
        whiten: float = 0.5,
        unit_length: bool = True,
        *,
        min_variance: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.unit_length = unit_length
        self.min_variance = min_variance

    def fit(self, features: Iterable[LocalFeatures], labels: object = None) -> Self:
        """Learn the principal axes from up to 30,000 evenly spaced descriptors.

        Parameters
        ----------
        features : iterable of LocalFeatures
            One item for each image, with descriptors of shape (n, d).
        labels : object
            Ignored.

        Returns
        -------
        PCA
            The transform itself.
        """
        check_integer("n_components", self.n_components, min_value=1)
        check_choice("unit_length", self.unit_length, (False, True))
        check_number("min_variance", self.min_variance, allow_zero=True, max_value=1)
        whiten = float(self.whiten) if isinstance(self.whiten, bool) else self.whiten
        check_number("whiten", whiten, allow_zero=True, max_value=1)
        descriptors = require_floats(as_descriptors(features), self)
        if not len(descriptors):
            raise DataError("PCA requires at least 1 descriptor, but the images have no features")
        sample = descriptors[:: math.ceil(len(descriptors) / _MAX_PCA_SAMPLE_SIZE)]
        mean = sample.mean(axis=0, dtype=float)
        centred = sample - mean
        with single_threaded_blas:
            eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred / len(sample))
        variances = eigenvalues[::-1][: self.n_components].clip(min=0)
        axes = eigenvectors[:, ::-1][:, : self.n_components]
        regularisation = _VARIANCE_REGULARISATION * variances.mean() or 1
        scales = (variances + regularisation) ** (-self.whiten / 2)
        scales /= np.sqrt((variances * scales**2).sum()) or 1
        scales[variances < self.min_variance * variances[0]] = 0
        self.components_ = np.ascontiguousarray((axes * scales).T, np.float32)
        self.origin_ = project_rows(mean[None].astype(np.float32), self.components_)[0].copy()
        return self

    def _extend_chain(self, chain: Chain, width: int, features: LocalFeatures) -> tuple[Chain, int]:
        output_width, expected_width = self.components_.shape
        if width != expected_width:
            raise DataError(f"descriptors have {width} values, not {expected_width}")
        chain = chain._replace(
            panels=get_word_panels(self.components_),
            origin=_get_origin_panels(self.origin_),
            unit_length=bool(self.unit_length),
        )
        return chain, output_width


class Positions(StatelessTransformer, BaseTransform):
    """Appends x and y to each descriptor (Sánchez, Perronnin and de Campos 2012).

    Parameters
    ----------
    weight : float
        Each coordinate ranges from −`weight`/2 to `weight`/2 across the image.
    """

    _chain_index = 2

    def __init__(self, weight: float = 2.0) -> None:
        self.weight = weight

    def _extend_chain(self, chain: Chain, width: int, features: LocalFeatures) -> tuple[Chain, int]:
        check_number("weight", self.weight, allow_zero=True, max_value=1e6)
        if features.positions is None or features.image_shape is None:
            raise DataError("Positions requires the features' positions and image_shape")
        image_height, image_width = features.image_shape
        parameters = np.array([image_width, image_height, self.weight], np.float32)
        return chain._replace(position_parameters=parameters), width + 2


def apply_transforms(
    transforms: Sequence[DescriptorTransform], features: LocalFeatures
) -> LocalFeatures:
    """Apply fitted `transforms` to one image's validated `features`.

    Consecutive `BaseTransform`s that are in the order of `Chain` run in one pass.
    """
    pending_steps: list[BaseTransform] = []
    for transform in transforms:
        if isinstance(transform, BaseTransform):
            if pending_steps and transform._chain_index <= pending_steps[-1]._chain_index:
                features = _apply_fused_steps(pending_steps, features)
                pending_steps = []
            pending_steps.append(transform)
        else:
            features = _apply_fused_steps(pending_steps, features)
            pending_steps = []
            features = check_features(transform.transform([features])[0])
    return _apply_fused_steps(pending_steps, features)


def _apply_fused_steps(steps: list[BaseTransform], features: LocalFeatures) -> LocalFeatures:
    """Apply `steps`, whose `_chain_index` must increase, in one call of `run_chain`."""
    if not steps:
        return features
    descriptors = require_floats(features.descriptors, steps[0])
    chain = Chain()
    width = descriptors.shape[1]
    for step in steps:
        chain, width = step._extend_chain(chain, width, features)
    # Without positions, the kernel gets an array of the same type, which it does not read.
    positions = descriptors if features.positions is None else features.positions
    mirrored = features.mirrored
    if chain.mirror or mirrored is None:
        mirrored = np.zeros(len(descriptors), bool)
    transformed = allocate_aligned(len(descriptors), width)
    run_chain(chain, descriptors, positions, mirrored, transformed)
    return replace(
        features, descriptors=transformed, mirrored=mirrored if chain.mirror else features.mirrored
    )
