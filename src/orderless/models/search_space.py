"""The candidates and channels that `AdaptiveEncoder`'s parameters allow on one training set."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Literal, Protocol

import numpy as np

from orderless.encoding.channel import Channel
from orderless.encoding.focus import CENTRE_FOCUS, NO_FOCUS, OBJECT_FOCUS
from orderless.encoding.image_encoder import ImageEncoder
from orderless.io.images.batches import map_images, map_representative_images
from orderless.io.images.reader import ImageLike, ImageReader
from orderless.models.candidates import (
    MAX_SAMPLE_IMAGES,
    NO_LAYOUT,
    POSITION_LAYOUT,
    QUADRANT_LAYOUT,
    BandWeights,
    Candidate,
    compute_values_per_word,
    configure_channel,
    expand_bands,
    get_word_fraction,
    is_colour_channel,
    make_colour_channel,
    make_spots_channel,
    select_channels,
    widen_colour_channel,
)
from orderless.models.requested_channels import RequestedChannels
from orderless.stages.protocols import ImageInput
lazy from orderless.models.parameter_search import SurrogateSearch, Trials
lazy from orderless.stages.classifiers.calibration import Calibration
lazy from orderless.stages.classifiers.held_out import ValidationTask

BRIGHTNESS = "brightness"
SPOTS = "spots"
"""The names of the two extra channels, and of the parameters that control them."""

# The first value of each is the default, which is taken unless the data favour another.
LAYOUTS = (NO_LAYOUT, QUADRANT_LAYOUT, POSITION_LAYOUT)
FOCUSES = (NO_FOCUS, CENTRE_FOCUS, OBJECT_FOCUS)
_INVARIANCES = (True, False)
_COLOUR_FRACTIONS = (0.5, 0.0, 0.25, 0.8)

_UPRIGHT_SIDE = 270
_ORIENTED_SIDE = 170
"""Images of these sides keep the extractors' steps. Oriented descriptors cost more."""
_MIN_STEP_FACTOR = 0.4
_MAX_STEP_FACTOR = 2
_MAX_DENSE_IMAGES = 5000
"""With this many training images, steps are never reduced."""

_EXTRA_WEIGHT = 0.25
_MIN_WORDS_FOR_QUADRANTS = 12
_MAX_ACCURACY_FOR_SPOTS = 0.98
"""A task that the surrogate solves better than this is not worth decoding at full size."""

type _Auto[Value] = Value | Literal["auto"]


class SearchParameters(Protocol):
    """The parameters of `AdaptiveEncoder` that bound the search."""

    layout: _Auto[int]
    mirror: _Auto[bool]
    colour: _Auto[float]
    rotation: _Auto[bool]
    focus: _Auto[int]
    brightness: _Auto[bool]
    spots: _Auto[bool]
    n_words: int
    megabytes: float


class SearchSpace:
    """Lists the candidates, searches them, and builds the encoder of one."""

    def __init__(
        self,
        parameters: SearchParameters,
        templates: dict[str, Channel],
        reader: ImageReader,
        images: list[ImageInput],
    ) -> None:
        """`reader` must be fitted."""
        self._parameters = parameters
        self._templates = templates
        self._reader = reader
        self._images = images
        self._working_area = reader.compute_working_area() or reader.min_pixels
        self._band_count = 0 if reader.band_scales_ is None else len(reader.band_scales_)
        self._band_weights: BandWeights = {None: 1.0}
        self.requested = RequestedChannels.from_templates(templates)
        self._requires_colour = any(
            is_colour_channel(templates[name]) for name in self.requested.required
        )

    @cached_property
    def has_colour(self) -> bool:
        """Whether any of a sample of the images is not grey."""
        return _has_colour_images(self._reader, self._images)

    def search(
        self, task: ValidationTask | None, rng: np.random.Generator
    ) -> tuple[Candidate, Trials]:
        """Weight the bands; return the best candidate, or without `task` the default."""
        surrogate = None if task is None else SurrogateSearch(self._reader, self._images, task, rng)
        if self._band_count:
            self._band_weights = dict.fromkeys(range(self._band_count), 1 / self._band_count)
            if surrogate is not None:
                self._band_weights = surrogate.select_band_weights(self._band_count)
            self._templates = expand_bands(self._templates, self._band_weights, self._band_count)
        focuses = _list_values(self._parameters.focus, FOCUSES)
        candidates = self._list_candidates(focuses[0])
        if surrogate is None or len(candidates) == len(focuses) == 1:
            return candidates[0], {}
        return surrogate.select_candidate(candidates, focuses, self._band_weights)

    def list_band_weights(self) -> list[float]:
        """Return the weight of each band of multi-band images."""
        return [self._band_weights.get(band, 0.0) for band in range(self._band_count)]

    def select_templates(
        self, candidate: Candidate, result: Calibration | None, *, has_labels: bool
    ) -> dict[str, Channel]:
        """Return the weighted channels of `candidate`, and the extra ones that are worth trying."""
        parameters = self._parameters
        extras = {}
        excludes_colour = (
            parameters.brightness == "auto" and parameters.colour == 0 and self.has_colour
        )
        if _is_enabled(parameters.brightness, has_labels and not excludes_colour):
            channel = make_colour_channel(step=4, absolute=True)
            extras[BRIGHTNESS] = widen_colour_channel(channel, max(self._band_count, 1))
        is_solved = result is not None and result.accuracy > _MAX_ACCURACY_FOR_SPOTS
        has_structure = candidate.layout != NO_LAYOUT
        if _is_enabled(parameters.spots, has_labels and not is_solved and not has_structure):
            is_reduced = self._working_area < (self._reader.median_area_ or 0)
            extras[SPOTS] = make_spots_channel(full_size=is_reduced)
        for channel in extras.values():
            channel.set_params(weight=_EXTRA_WEIGHT)
        return select_channels(self._templates, candidate.colour) | extras

    def list_extra_names(self, templates: Mapping[str, Channel], value: _Auto[bool]) -> list[str]:
        """Return the extra channels in `templates` whose parameter is `value`."""
        values = {BRIGHTNESS: self._parameters.brightness, SPOTS: self._parameters.spots}
        return [name for name in values if name in templates and values[name] == value]

    def make_encoder(
        self, templates: Mapping[str, Channel], candidate: Candidate, seed: int
    ) -> tuple[ImageEncoder, int]:
        """Return the unfitted encoder of `templates`, and the word count that memory allows."""
        n_words = max(1, self._compute_max_word_count(templates, candidate.layout))
        channels = dict(templates)
        for name in templates.keys() - {SPOTS}:
            word_count = int(n_words * get_word_fraction(templates[name], self._band_weights))
            channels[name] = configure_channel(
                templates[name],
                candidate,
                n_words=max(1, word_count),
                random_state=seed,
                step_factor=self._compute_step_factor(candidate),
            )
        encoder = ImageEncoder(
            reader=self._reader,
            random_state=seed,
            feature_channels=channels,
            max_sample_images=MAX_SAMPLE_IMAGES,
        )
        return encoder, n_words

    def _compute_step_factor(self, candidate: Candidate) -> float:
        """Return the factor of the extractors' steps that gives each image a similar cost."""
        side = math.sqrt(self._working_area)
        if not candidate.rotation:
            return min(max(side / _UPRIGHT_SIDE, 1), _MAX_STEP_FACTOR)
        min_factor = min(max(math.sqrt(len(self._images) / _MAX_DENSE_IMAGES), _MIN_STEP_FACTOR), 1)
        return min(max(side / _ORIENTED_SIDE, min_factor), _MAX_STEP_FACTOR)

    def _list_candidates(self, focus: int) -> list[Candidate]:
        """Return the candidates that fit in `megabytes`, the most invariant first."""
        parameters = self._parameters
        # Rotation invariance implies the other invariances, unless parameters set them.
        is_invariant = _is_enabled(parameters.rotation, is_promising=False)
        candidates = [
            Candidate(int(layout), bool(mirror), float(colour), bool(rotation), int(focus))
            for rotation, layout, mirror, colour in product(
                _list_values(parameters.rotation, _INVARIANCES),
                _list_values(parameters.layout, [NO_LAYOUT] if is_invariant else LAYOUTS),
                _list_values(parameters.mirror, [True] if is_invariant else _INVARIANCES),
                self._list_colour_fractions(),
            )
        ]
        candidates = [
            item
            for item in candidates
            if is_invariant or not item.rotation or (item.layout == NO_LAYOUT and item.mirror)
        ]
        return [item for item in candidates if self._fits_in_memory(item)] or candidates

    def _fits_in_memory(self, candidate: Candidate) -> bool:
        if candidate.layout != QUADRANT_LAYOUT:
            return True
        templates = select_channels(self._templates, candidate.colour)
        word_count = self._compute_max_word_count(templates, candidate.layout)
        return word_count >= min(_MIN_WORDS_FOR_QUADRANTS, self._parameters.n_words)

    def _list_colour_fractions(self) -> Sequence[float]:
        colour_flags = set(map(is_colour_channel, self._templates.values()))
        if len(colour_flags) == 1:  # With only grey or only colour channels, there is no choice.
            return [float(colour_flags.pop())]
        if self._parameters.colour != "auto":
            return [self._parameters.colour]
        fractions = [item for item in _COLOUR_FRACTIONS if item or not self._requires_colour]
        return fractions if self.has_colour else [0]

    def _compute_max_word_count(self, templates: Mapping[str, Channel], layout: int) -> int:
        max_length = self._parameters.megabytes * 1e6 / np.float32().itemsize / len(self._images)
        values_per_word = sum(
            compute_values_per_word(channel, layout)
            * get_word_fraction(channel, self._band_weights)
            for channel in templates.values()
        )
        return min(int(self._parameters.n_words), int(max_length // values_per_word))


def compute_colour_fraction(templates: Mapping[str, Channel]) -> float:
    """Return the colour channels' fraction of the weight of all but the extra channels."""
    channels = [templates[name] for name in templates if name not in (BRIGHTNESS, SPOTS)]
    colour_weight = sum(channel.weight for channel in channels if is_colour_channel(channel))
    return round(colour_weight / (sum(channel.weight for channel in channels) or 1), 6)


def _list_values[Value](parameter: _Auto[Value], values: Sequence[Value]) -> Sequence[Value]:
    return values if parameter == "auto" else [parameter]


def _is_enabled(parameter: _Auto[bool], is_promising: bool) -> bool:
    return is_promising if parameter == "auto" else bool(parameter)


def _has_colour_images(reader: ImageReader, images: list[ImageInput]) -> bool:
    if reader.band_scales_ is not None:
        return True
    is_colour_image = partial(_is_colour_image, reader)
    # The first image usually decides it, and reading a large one is slow.
    if list(map_images(is_colour_image, images[:1])) == [True]:
        return True
    return any(map_representative_images(is_colour_image, images))


def _is_colour_image(reader: ImageReader, image: ImageLike) -> bool:
    pixels = reader.read(image, colour=True)
    return bool((pixels[..., 1:] != pixels[..., :1]).any())
