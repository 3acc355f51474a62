"""Reads an image once, and runs each distinct extractor of an encoder's channels on it."""

lazy import joblib

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import ImageError, SettingError
from orderless.encoding.channel import Channel
from orderless.encoding.focus import NO_FOCUS, OBJECT_FOCUS, apply_focus, compute_focus_map
from orderless.io.images.bands import reduce_bands
from orderless.io.images.loading import ReadMode
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.pixels import convert_to_grey
from orderless.io.images.reader import ImageReader
from orderless.stages.features.local import LocalFeatures, check_features
from orderless.stages.features.masking import describe_valid_pixels
from orderless.stages.protocols import ImageInput


def find_source_indices(channels: list[Channel]) -> list[int]:
    """Return, for each channel, the index of the first one that has the same extractor's output."""
    keys = [(joblib.hash(item.extractor_), item.band, item.full_size) for item in channels]
    return [keys.index(key) for key in keys]


def get_read_mode(channels: list[Channel]) -> ReadMode:
    """Return the mode in which the reader gives the pixels that all `channels` need."""
    is_grey = all(_reads_grey(channel) and channel.focus != OBJECT_FOCUS for channel in channels)
    return "grey" if is_grey else "bands"


def extract_channel_features(
    reader: ImageReader, channels: list[Channel], source_indices: list[int], image: ImageInput
) -> list[LocalFeatures]:
    """Return the features of `image` for each of `channels`."""
    if isinstance(image, LocalFeatures):
        if any(source_indices):
            raise ImageError("features", "an encoder with several extractors needs pixels")
        return [check_features(image)] * len(channels)

    features: dict[int, LocalFeatures] = {}
    for full_size in sorted({channel.full_size for channel in channels}):
        indices = [index for index, item in enumerate(channels) if item.full_size == full_size]
        subset = [channels[index] for index in indices]
        subset_sources = [indices.index(source_indices[index]) for index in indices]
        subset_reader = reader.with_area(None) if full_size else reader
        bands = subset_reader.read_masked(image, get_read_mode(subset))
        subset_features = describe_bands(reader, subset, subset_sources, bands)
        focused_features = _focus_features(subset, subset_sources, subset_features, bands.pixels)
        features.update(zip(indices, focused_features, strict=True))
    return [features[index] for index in range(len(channels))]


def describe_bands(
    reader: ImageReader, channels: list[Channel], source_indices: list[int], bands: MaskedPixels
) -> list[LocalFeatures]:
    """Return the features of pixels that `reader` has read, for each of `channels`, unfocused."""
    sources = {index: channels[index] for index in source_indices}
    grey_pixels = (
        _reduce_to_grey(reader, bands) if any(map(_reads_grey, channels)) else bands.pixels
    )
    features = {}
    for index, channel in sources.items():
        if channel.band is not None:
            pixels = _select_band(bands.pixels, channel.band)
        else:
            pixels = bands.pixels if channel.extractor_.colour else grey_pixels
        features[index] = describe_valid_pixels(channel.extractor_, pixels, bands.mask)
    return [features[index] for index in source_indices]


def _focus_features(
    channels: list[Channel],
    source_indices: list[int],
    features: list[LocalFeatures],
    pixels: Floats,
) -> list[LocalFeatures]:
    """Apply the `focus` of each of `channels`, once for each source."""
    keys = list(zip(source_indices, (channel.focus for channel in channels), strict=True))
    focuses = {channel.focus for channel in channels} - {NO_FOCUS}
    focus_maps = {focus: compute_focus_map(pixels, focus) for focus in focuses}
    focused_features = {
        (index, focus): apply_focus(features[index], focus_maps[focus])
        if focus
        else features[index]
        for index, focus in set(keys)
    }
    return [focused_features[key] for key in keys]


def _reads_grey(channel: Channel) -> bool:
    return not channel.extractor_.colour and channel.band is None


def _reduce_to_grey(reader: ImageReader, bands: MaskedPixels) -> Floats:
    if reader.band_scales_ is not None and bands.pixels.ndim == 3:
        return reduce_bands(*bands)
    return convert_to_grey(bands.pixels)


def _select_band(pixels: Floats, band: int) -> Floats:
    if band >= pixels.shape[2]:
        raise SettingError(f"band must be below the {pixels.shape[2]} that are read; got {band}")
    return pixels[..., band].copy()
