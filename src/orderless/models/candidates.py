"""The candidates of the default recipe's parameter search, and the channels that each implies."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from orderless._runtime.arrays import Descriptors
from orderless._runtime.parameters import check_integer
from orderless.encoding.channel import Channel
from orderless.stages.base import clone_stage
from orderless.stages.coding.feed_forward import SoftThresholdCoder
from orderless.stages.coding.residual import FisherCoder, VLADCoder
from orderless.stages.features.colour import LocalColour
from orderless.stages.features.dense_sift import DenseSIFT
from orderless.stages.features.multiscale import MultiscaleSIFT
from orderless.stages.features.patches import BasePatches, ColourPatches, GreyPatches
from orderless.stages.features.spots import SPOT_DESCRIPTOR_WIDTH, Spots
from orderless.stages.features.transforms import PCA, Positions, RootSIFT
from orderless.stages.pooling.pyramid import SpatialPyramid
from orderless.stages.pooling.weighting import WordWeighting
from orderless.stages.protocols import is_unfitted_learner
from orderless.stages.vocabulary.mixture import GaussianMixture

NO_LAYOUT = 0
POSITION_LAYOUT = 1
QUADRANT_LAYOUT = 2
SEARCHED_PARAMETERS = (
    "n_words",
    "mirror",
    "oriented",
    "focus",
    "levels",
    "n_samples",
    "random_state",
)
"""The parameters that `configure_channel` overwrites, at any depth of a channel."""
MAX_SAMPLE_IMAGES = 300

_SAMPLES_PER_WORD = 1000
_POSITION_WIDTH = 2
_COLOUR_WIDTH = 16
_PIXEL_WORD_NORM = 0.3
"""Lower than for SIFT: how much of an image has a colour is evidence in itself."""
_ROUNDING_VARIANCE = 1e-11
"""A mixture would amplify an axis of only rounding errors, such as a grey image's colour."""
_BAND_INFIX = "_band_"
_MAX_WORD_MULTIPLE = 2
"""The copies of a channel for all bands together have at most this many times `n_words`."""

type BandWeights = Mapping[int | None, float]
"""Each band's fraction of the grey channels' weight. None is the reduction of all bands."""


class Candidate(NamedTuple):
    """One combination of the parameters that the surrogate search chooses."""

    layout: int
    mirror: bool
    colour: float
    rotation: bool
    focus: int


def make_sift_channel(extractor: MultiscaleSIFT, width: int, *, signed: bool = True) -> Channel:
    """Return a Fisher channel of RootSIFT in `width` values. Multiples of 16 are fastest."""
    return Channel(extractor, [RootSIFT(signed=signed), PCA(width)], _make_fisher_coder())


def make_colour_channel(step: int, *, absolute: bool = False) -> Channel:
    """Return a Fisher channel of colour statistics on a grid with `step` pixels a cell."""
    transforms = [PCA(_COLOUR_WIDTH, unit_length=False, min_variance=_ROUNDING_VARIANCE)]
    coder = _make_fisher_coder(word_norm=_PIXEL_WORD_NORM)
    return Channel(LocalColour(step, absolute=absolute), transforms, coder)


def make_spots_channel(*, full_size: bool) -> Channel:
    """Return a channel of an image's most extreme spots. Its coder is the identity."""
    return Channel(
        Spots(),
        coder=SoftThresholdCoder(np.eye(SPOT_DESCRIPTOR_WIDTH, dtype=np.float32), threshold=0),
        pooling=SpatialPyramid(levels=0, statistic="max"),
        weighting=WordWeighting(norm="l2"),
        n_samples=1,
        full_size=full_size,
    )


def make_default_channels() -> dict[str, Channel]:
    """Return the channels of recipe `auto`."""
    fine_sift = MultiscaleSIFT(patch_size=8, step=4, n_scales=2, low_contrast=0.1)
    coarse_sift = MultiscaleSIFT(patch_size=24, step=6, n_scales=5, low_contrast=0.3)
    large_sift = MultiscaleSIFT(patch_size=32, step=6, n_scales=4, low_contrast=0.4)
    oriented_sift = MultiscaleSIFT(
        patch_size=16, step=8, n_scales=3, low_contrast=0.2, oriented=True
    )
    colour_patches = ColourPatches(step=3, first_level=1, n_scales=3)
    return {
        "fine": make_sift_channel(fine_sift, width=48),
        "coarse": make_sift_channel(coarse_sift, width=64),
        "unsigned": make_sift_channel(large_sift, width=48, signed=False),
        "oriented": make_sift_channel(oriented_sift, width=48),
        "grey_patches": _make_patch_channel(GreyPatches(step=4, n_scales=3), width=24),
        "colour_patches": _make_patch_channel(colour_patches, width=32),
        "local_colour": make_colour_channel(step=4).set_params(weight=0.25),
    }


def is_colour_channel(channel: Channel) -> bool:
    """Return whether the extractor of `channel` reads colour."""
    return channel.extractor is not None and channel.extractor.colour


def select_channels(templates: Mapping[str, Channel], colour: float) -> dict[str, Channel]:
    """Return weighted copies of `templates`, whose colour channels get the fraction `colour`.

    With `colour=0` they are left out.
    """
    total_weights = {False: 0.0, True: 0.0}
    for template in templates.values():
        total_weights[is_colour_channel(template)] += template.weight
    channels = {}
    for name, template in templates.items():
        is_colour = is_colour_channel(template)
        if colour or not is_colour:
            fraction = colour if is_colour else 1 - colour
            weight = fraction * template.weight / (total_weights[is_colour] or 1)
            channels[name] = clone_stage(template).set_params(weight=weight)
    return channels


def expand_bands(
    templates: Mapping[str, Channel], band_weights: BandWeights, band_count: int
) -> dict[str, Channel]:
    """Return copies of `templates` for multi-band images: each grey one for each weighted band."""
    channels = {}
    for name, template in templates.items():
        if is_colour_channel(template):
            channels[name] = widen_colour_channel(template, band_count)
        elif template.band is not None:
            channels[name] = template
        else:
            for band, fraction in band_weights.items():
                channel = clone_stage(template).set_params(
                    band=band, weight=template.weight * fraction
                )
                channels[name if band is None else f"{name}{_BAND_INFIX}{band}"] = channel
    return channels


def widen_colour_channel(template: Channel, band_count: int) -> Channel:
    """Return a copy of `template` with its PCA components for each three bands, up to nine."""
    channel = clone_stage(template)
    if isinstance(channel.extractor, LocalColour) and (pca := _get_final_pca(channel)):
        pca.n_components *= min(math.ceil(band_count / 3), 3)
    return channel


def get_word_fraction(channel: Channel, band_weights: BandWeights) -> float:
    """Return the fraction of `n_words` that `channel` gets, which bounds the cost of many bands."""
    if is_colour_channel(channel):
        return 1
    return min(1, _MAX_WORD_MULTIPLE * band_weights.get(channel.band, 1))


def get_template_name(channel_name: str) -> str:
    """Return the name of the template from which `expand_bands` made a channel."""
    return channel_name.partition(_BAND_INFIX)[0]


def configure_channel(
    template: Channel,
    candidate: Candidate,
    *,
    n_words: int,
    random_state: int,
    step_factor: float = 1,
) -> Channel:
    """Return a copy of `template` with `SEARCHED_PARAMETERS` set, and positions if needed.

    Its extractor's `step` is multiplied by `step_factor`. An oriented extractor stays oriented.
    """
    channel = clone_stage(template)
    channel.initialize_stages()
    channel.coder_.set_params(vocabulary=channel.coder_.get_vocabulary())
    transforms = list(channel.transforms)
    if candidate.layout != NO_LAYOUT and _accepts_positions(channel):
        # Positions replace the last components, so the descriptor's width stays the same.
        if pca := _get_final_pca(channel):
            pca.n_components = max(1, pca.n_components - _POSITION_WIDTH)
        transforms.append(Positions())
    channel.set_params(transforms=transforms, coder=channel.coder_, pooling=channel.pooling_)
    if channel.weighting is None and not _is_residual(channel):
        # Residual coders give unit vectors, and channels must have comparable lengths.
        channel.set_params(weighting=WordWeighting(norm="l2"))
    parameters = channel.get_params()
    if step := parameters.get("extractor__step"):
        check_integer("step", step, min_value=1)
        channel.set_params(extractor__step=max(1, round(step * step_factor)))
    values = {
        "n_words": n_words,
        "mirror": candidate.mirror,
        "oriented": candidate.rotation or parameters.get("extractor__oriented", False),
        "focus": candidate.focus,
        "levels": int(candidate.layout == QUADRANT_LAYOUT),
        "n_samples": _SAMPLES_PER_WORD * n_words,
        "random_state": random_state,
    }
    for path in parameters:
        if (name := path.rpartition("__")[2]) in SEARCHED_PARAMETERS:
            channel.set_params(**{path: values[name]})
    return clone_stage(channel)


def compute_values_per_word(template: Channel, layout: int) -> int:
    """Return an upper bound on the vector length for one word."""
    cell_count = 5 if layout == QUADRANT_LAYOUT else 1
    if not _is_residual(template):
        return cell_count
    if pca := _get_final_pca(template):
        descriptor_width = pca.n_components
    else:
        descriptor_width = _describe_blank_image(template).shape[1] + _POSITION_WIDTH
    return cell_count * (2 * descriptor_width + 1)  # Means, variances and the count.


def _is_residual(channel: Channel) -> bool:
    return isinstance(channel.coder, FisherCoder | VLADCoder)


def _accepts_positions(channel: Channel) -> bool:
    """Return whether the descriptors are floats, and the vocabulary is still to be learned."""
    is_binary = _describe_blank_image(channel).dtype == np.uint8
    return is_unfitted_learner(channel.coder_.get_vocabulary()) and not is_binary


def _describe_blank_image(channel: Channel) -> Descriptors:
    shape = (8, 8, 3) if is_colour_channel(channel) else (8, 8)
    return (channel.extractor or DenseSIFT()).describe(np.zeros(shape, np.float32)).descriptors


def _get_final_pca(channel: Channel) -> PCA | None:
    final_transform = channel.transforms[-1] if channel.transforms else None
    return final_transform if isinstance(final_transform, PCA) else None


def _make_fisher_coder(word_norm: float = 0.6) -> FisherCoder:
    return FisherCoder(GaussianMixture(n_steps=8), word_norm=word_norm, counts=0.4)


def _make_patch_channel(extractor: BasePatches, width: int) -> Channel:
    coder = _make_fisher_coder(word_norm=_PIXEL_WORD_NORM)
    pca = PCA(width, whiten=1, unit_length=False, min_variance=_ROUNDING_VARIANCE)
    return Channel(extractor, [pca], coder)
