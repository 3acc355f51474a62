"""The encoder of recipe `auto`: a parameter search that configures an `ImageEncoder`."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parameters import check_choice, check_integer, check_number, make_rng
from orderless.encoding.bad_images import report_all_bad_images
from orderless.encoding.base import VectorEncoder
from orderless.encoding.channel import Channel, check_feature_channels, get_named_channels
from orderless.encoding.extraction import get_read_mode
from orderless.encoding.focus import NO_FOCUS
from orderless.encoding.pooled_image import PooledImage
from orderless.encoding.protocols import Evidence
from orderless.io.images.batches import as_image_list
from orderless.io.images.reader import ImageReader
from orderless.models.candidates import NO_LAYOUT, SEARCHED_PARAMETERS, make_default_channels
from orderless.models.magnification import ScaleSelector, find_large_images, fit_scale_detector
from orderless.stages.base import CompositeEstimator, clone_or_default, clone_stage
from orderless.stages.classifiers.novelty import NoveltyDetector
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput, Stage
lazy from orderless._numerics.grouping import Groups
lazy from orderless.models.channel_selection import select_channel_weights
lazy from orderless.models.copy_groups import Grouping
lazy from orderless.models.parameter_search import Trials
lazy from orderless.models.search_space import (
    BRIGHTNESS,
    FOCUSES,
    LAYOUTS,
    SPOTS,
    SearchSpace,
    compute_colour_fraction,
)
lazy from orderless.stages.classifiers.held_out import ValidationTask

_REFIT_WORD_RATIO = 1.25


class AdaptiveEncoder(VectorEncoder, CompositeEstimator):
    """Images → vectors of length 1. `fit` chooses each "auto" parameter by cross-validation.

    Parameters
    ----------
    layout : 0, 1, 2 or "auto"
        0 ignores where features are; 1 adds their positions; 2 also pools by quadrant.
    mirror : bool or "auto"
        Give an image and its mirror image nearly the same vector.
    colour : float or "auto"
        The colour channels' fraction of a vector's squared length, from 0 to 1.
    n_words : int
        The number of words in each channel; fewer if `megabytes` requires it.
    megabytes : float
        The memory budget for the training images' vectors.
    reader : ImageReader, optional
        The default is `ImageReader(56 * 56)`.
    random_state : int or None
        Seeds the samples and the vocabularies.
    rotation : bool or "auto"
        Give an image and a rotated copy nearly the same vector.
    focus : 0, 1, 2 or "auto"
        As in `Channel`: 1 favours the image's centre, and 2 an object in front of a background.
    brightness : bool or "auto"
        Add a channel of absolute pixel values, which makes the vectors depend on gain.
    spots : bool or "auto"
        Add a channel of the brightest and darkest spots, at the images' original size.
    feature_channels : dict of str to Channel, optional
        The default is Fisher vectors of SIFT, of pixel patches and of local colour. The search sets
        each channel's `n_words`, `mirror`, `oriented`, `focus`, `levels`, `n_samples` and
        `random_state`, and appends `Positions` to its transforms if the layout needs them. It then
        changes their weights, and may drop some, but none that you added or gave a weight.
    detect_copies : bool
        Hold copies of an image out together in the search. An enclosing `ImageClassifier` or
        `evaluate` detects them instead.

    Attributes
    ----------
    layout_, mirror_, rotation_, focus_, colour_, n_words_ : int, bool or float
        The values that were given or chosen.
    channel_weights_ : dict of str to float
        The fraction of a vector's squared length for each channel in use.
    band_weights_ : list of float
        For multi-band images, each band's fraction of the grey channels' weight. Any remainder
        goes to the reduction of all bands. It is empty for grey and RGB images.
    trials_ : array of shape (n_candidates, 7)
        Each candidate's layout, mirror, colour, held-out log loss, accuracy, rotation and focus.
    scale_detector_ : NoveltyDetector or None
        Chooses the scale of images that are larger than the training images. It is None with a
        layout or a focus, which tie the features to the image's frame, or with a set `max_pixels`.
    zooms_ : bool
        Whether it also resizes novel images. It is true only for classes, since a numeric target
        may be a size.
    best_encoder_ : ImageEncoder
        The fitted encoder of the chosen candidate.
    channels_, reader_, length_ : as in ImageEncoder
        Those of `best_encoder_`.
    """

    # Encoders in model files of format 1 lack these attributes.
    scale_detector_: NoveltyDetector | None = None
    zooms_: bool = False
    rotation_: bool = False
    focus_: int = NO_FOCUS

    def __init__(
        self,
        layout: int | Literal["auto"] = "auto",
        mirror: bool | Literal["auto"] = "auto",
        colour: float | Literal["auto"] = "auto",
        n_words: int = 64,
        megabytes: float = 2000,
        reader: ImageReader | None = None,
        random_state: int | None = 0,
        *,
        rotation: bool | Literal["auto"] = "auto",
        focus: int | Literal["auto"] = "auto",
        brightness: bool | Literal["auto"] = "auto",
        spots: bool | Literal["auto"] = "auto",
        feature_channels: dict[str, Channel] | None = None,
        detect_copies: bool = True,
    ) -> None:
        self.layout = layout
        self.mirror = mirror
        self.colour = colour
        self.n_words = n_words
        self.megabytes = megabytes
        self.reader = reader
        self.random_state = random_state
        self.rotation = rotation
        self.focus = focus
        self.brightness = brightness
        self.spots = spots
        self.feature_channels = feature_channels
        self.detect_copies = detect_copies

    def fit(
        self,
        images: Iterable[ImageInput],
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the parameters, and fit `best_encoder_`.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.
        labels : array of shape (n,), optional
            Without labels there is no search: the vectors are invariant to rotation, mirroring,
            position and gain, with `colour=0.5` unless the images are grey.
        groups : array of shape (n,), optional
            Images of one group are held out together.

        Returns
        -------
        AdaptiveEncoder
            The encoder itself.
        """
        images = as_image_list(images)
        self._fit_coders(images, labels, groups)
        encoder = self.best_encoder_.fit_weightings(images)
        self._fit_scale_detector(images, lambda rows: encoder.transform([images[i] for i in rows]))
        return self

    def begin_fit(
        self, images: list[ImageInput], labels: ArrayLike | None, groups: ArrayLike | None
    ) -> list[ImageInput]:
        return self._fit_coders(images, labels, groups)

    def finish_fit(self, images: list[ImageInput]) -> Floats:
        vectors = self.best_encoder_.finish_fit(images)
        images = [image.image if isinstance(image, PooledImage) else image for image in images]
        large_rows = self._fit_scale_detector(images, lambda rows: vectors[rows])
        if len(
            rows := np.union1d(large_rows, self._get_scale_selector().find_rows_to_zoom(vectors))
        ):
            vectors[rows] = self.transform([images[row] for row in rows])
        return vectors

    def encode(self, image: ImageInput) -> Floats:
        return self._get_scale_selector().encode(image)

    def attribute(self, image: ImageInput, contributions: Floats) -> Evidence:
        encoder, _ = self._get_scale_selector().select_encoder(image)
        return encoder.attribute(image, contributions)

    @property
    def length_(self) -> int:
        return self.best_encoder_.length_

    @property
    def channels_(self) -> list[Channel]:
        return self.best_encoder_.channels_

    @property
    def channel_weights_(self) -> dict[str, float]:
        channels = get_named_channels(self.best_encoder_.feature_channels)
        return {name: channel.weight for name, channel in channels.items()}

    @property
    def reader_(self) -> ImageReader:
        return self.best_encoder_.reader_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_encoder_")

    def _get_named_stages(self) -> Mapping[str, Stage]:
        return get_named_channels(self.feature_channels)

    def _is_exposed(self, path: str) -> bool:
        return path.rpartition("__")[2] not in SEARCHED_PARAMETERS

    def _check_parameters(self) -> None:
        check_choice("layout", self.layout, ("auto", *sorted(LAYOUTS)))
        check_choice("focus", self.focus, ("auto", *FOCUSES))
        for name in "mirror", "rotation", BRIGHTNESS, SPOTS:
            check_choice(name, getattr(self, name), ("auto", False, True))
        if self.colour not in ("auto", False):
            check_number("colour", self.colour, allow_zero=True, max_value=1)
        check_choice("detect_copies", self.detect_copies, (True, False))
        check_integer("n_words", self.n_words, 1, 1024)
        check_number("megabytes", self.megabytes)
        for name, template in self._get_templates().items():
            if name in (BRIGHTNESS, SPOTS):
                raise SettingError(f"the channel name {name!r} is reserved; choose another name")
            clone_stage(template).initialize_stages()

    def _get_templates(self) -> dict[str, Channel]:
        if self.feature_channels is None:
            return make_default_channels()
        return check_feature_channels(self.feature_channels)

    def _fit_coders(
        self, images: list[ImageInput], labels: ArrayLike | None, groups: ArrayLike | None
    ) -> list[ImageInput]:
        """Choose the parameters, and fit the coders of `best_encoder_`. See `begin_fit`."""
        self._check_parameters()
        if isinstance(images[0], LocalFeatures):
            raise DataError("recipe auto needs pixels; for your own features, use recipe fisher")
        rng = make_rng(self.random_state)
        reader = clone_or_default(self.reader, make_default_reader).fit(images)
        task = None
        if labels is not None:
            task = ValidationTask.from_labels(labels, self._group_images(images, groups))
        space = SearchSpace(self, self._get_templates(), reader, images)
        with report_all_bad_images(images, reader):
            best, trials = space.search(task, rng)

        templates = space.select_templates(best, trials.get(best), has_labels=task is not None)
        seed = int(rng.integers(2**31))
        encoder, n_words = space.make_encoder(templates, best, seed)
        pending_images = encoder.fit_coders(images, cache_pixels=True, rng=rng)
        if task is not None and len(templates) > 1:
            read_mode = get_read_mode(encoder.channels_)
            pending_images = select_channel_weights(
                encoder,
                pending_images,
                task,
                rng,
                optional_names=space.list_extra_names(templates, "auto"),
                required_names=space.list_extra_names(templates, True),
                requested=space.requested,
                fixed_colour=self.colour != "auto",
            )
            if get_read_mode(encoder.channels_) != read_mode and space.has_colour:
                pending_images = images  # A decoder's grey differs from the grey of its RGB.
            templates = {
                name: templates[name].set_params(weight=channel.weight)
                for name, channel in get_named_channels(encoder.feature_channels).items()
            }
            larger_encoder, max_word_count = space.make_encoder(templates, best, seed)
            if max_word_count > _REFIT_WORD_RATIO * n_words:  # Dropped channels have freed memory.
                encoder, n_words = larger_encoder, max_word_count
                pending_images = encoder.fit_coders(images, cache_pixels=True, rng=rng)

        self.layout_, self.mirror_, _, self.rotation_, self.focus_ = best
        self.colour_ = compute_colour_fraction(templates)
        space.requested.log_unused_channels(templates)
        if self.colour != "auto" and not math.isclose(self.colour_, self.colour, abs_tol=1e-5):
            logging.getLogger(__name__).warning(
                "colour is %g instead of %g, which needs both grey and colour channels.",
                self.colour_,
                self.colour,
            )
        self.n_words_ = n_words
        self.band_weights_ = space.list_band_weights()
        self.trials_ = _tabulate_trials(trials)
        self.zooms_ = task is not None and task.values is None
        self.best_encoder_ = encoder
        return pending_images

    def _fit_scale_detector(
        self, images: list[ImageInput], get_vectors: Callable[[NDArray[np.intp]], Floats]
    ) -> NDArray[np.intp]:
        """Set `scale_detector_`, and return the indices of the large `images`."""
        self.scale_detector_ = None
        has_field = self.layout_ != NO_LAYOUT or self.focus_ != NO_FOCUS
        if has_field or self.reader_.max_pixels != "auto":
            return np.empty(0, np.intp)
        large_rows = find_large_images(self.best_encoder_, images)
        other_rows = np.delete(np.arange(len(images)), large_rows)
        self.scale_detector_ = fit_scale_detector(other_rows, get_vectors)
        return large_rows

    def _get_scale_selector(self) -> ScaleSelector:
        return ScaleSelector(self.best_encoder_, self.scale_detector_, self.zooms_)

    def _group_images(self, images: list[ImageInput], groups: ArrayLike | None) -> Groups:
        """Return `groups` merged with the copies in `images`, if `detect_copies` is set."""
        grouping = Grouping.from_images(images, groups, detect_copies=self.detect_copies)
        if grouping.has_merged_copies:
            logging.getLogger(__name__).warning(
                "The images include copies, which later steps of a Pipeline cannot detect in their "
                "inner splits; use ImageClassifier(encoder, classifier) instead."
            )
        return grouping.merged_groups


def make_default_reader() -> ImageReader:
    """Return the reader of recipe `auto`. More enlargement would only blur the fine channel."""
    return ImageReader(min_pixels=56 * 56)


def _tabulate_trials(trials: Trials) -> NDArray[np.float64]:
    rows = [
        (layout, mirror, colour, result.loss, result.accuracy, rotation, focus)
        for (layout, mirror, colour, rotation, focus), result in trials.items()
    ]
    return np.array(rows, float).reshape(-1, 7)
