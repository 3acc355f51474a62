"""Chooses band weights, invariances, colour and focus by cross-validation on a cheap surrogate.

Small copies of some training images get short vectors of every variant, from one SIFT channel and
one colour channel. The best candidate is the one whose ridge classifier gives held-out images the
lowest log loss, which is far less noisy than accuracy. Mirroring is a property of the features, so
it adds no copies that could leak between folds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import map_each
from orderless.encoding.channel import Channel
from orderless.encoding.focus import NO_FOCUS
from orderless.encoding.image_encoder import ImageEncoder
from orderless.io.images.reader import ImageReader
from orderless.models.candidates import (
    NO_LAYOUT,
    POSITION_LAYOUT,
    QUADRANT_LAYOUT,
    BandWeights,
    Candidate,
    configure_channel,
    make_colour_channel,
    make_sift_channel,
    widen_colour_channel,
)
from orderless.models.class_pairs import count_pair_errors, separates_confused_pair
from orderless.stages.classifiers.calibration import Calibration
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.held_out import (
    ValidationTask,
    compute_gram,
    cross_validate_gram,
    score_gram,
)
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.multiscale import MultiscaleSIFT
from orderless.stages.pooling.pyramid import SpatialPyramid
from orderless.stages.protocols import ImageInput

_MAX_IMAGES = 1200
_MAX_PIXELS = 144 * 144
_WORD_COUNT = 16
_MAX_SAMPLE_IMAGES = 100
_MAX_SURROGATE_BANDS = 4
_RIDGE_PENALTY = 0.1
_NON_DEFAULT_PENALTY_NATS = 1.5
_ORIENTATION_MARGIN = 0.06
"""Nats per image, about 2 points of accuracy. Incidental orientations give a smaller gain."""
_FOCUS_MARGIN = 0.02


class _Variant(NamedTuple):
    """One surrogate channel."""

    candidate: Candidate
    """Its `colour` is 1 for the colour channel, and 0 for SIFT."""
    band: int | None


type Trials = dict[Candidate, Calibration]
type _Grams = dict[_Variant, NDArray[np.float64]]


class SurrogateSearch:
    """Scores band weights and candidates on one sample of the training images."""

    def __init__(
        self,
        reader: ImageReader,
        images: list[ImageInput],
        task: ValidationTask,
        rng: np.random.Generator,
    ) -> None:
        """`reader` must be fitted."""
        indices = task.sample_rows(_MAX_IMAGES, rng)
        self._images = [images[index] for index in indices]
        self._task = task.select_rows(indices)
        self._reader = reader
        self._rng = rng
        self._seed = int(rng.integers(2**31))
        self._held_out_scores: dict[Candidate, Scores] = {}

    def select_band_weights(self, band_count: int) -> BandWeights:
        """Weight the bands by forward selection with replacement (Caruana and others 2004).

        The result must gain 1.5 nats over equal weights, which are the default.
        """
        bands = [None, *range(band_count)]
        candidate = Candidate(
            QUADRANT_LAYOUT, mirror=False, colour=0, rotation=False, focus=NO_FOCUS
        )
        variants = [_Variant(candidate, band) for band in bands]
        all_grams = self._compute_grams(variants)
        grams = {variant.band: all_grams[variant] for variant in variants}

        def compute_loss(selection: Sequence[int | None]) -> float:
            gram = np.sum([grams[band] for band in selection], axis=0) / len(selection)
            return score_gram(gram, _RIDGE_PENALTY, self._task).loss * len(self._images)

        selection: list[int | None] = []
        best_loss = math.inf
        with single_threaded_blas:
            equal_weights_loss = compute_loss(bands[1:])
            while len(selection) < len(bands):
                losses = list(map_each(compute_loss, [[*selection, band] for band in bands]))
                if min(losses) >= best_loss:
                    break
                best_loss = min(losses)
                selection.append(bands[losses.index(best_loss)])
        if best_loss + _NON_DEFAULT_PENALTY_NATS > equal_weights_loss:
            selection = bands[1:]
        return {band: selection.count(band) / len(selection) for band in bands if band in selection}

    def select_candidate(
        self, candidates: list[Candidate], focuses: Sequence[int], band_weights: BandWeights
    ) -> tuple[Candidate, Trials]:
        """Return the best of `candidates`, with the best of `focuses`, and all scores.

        It minimises the log loss plus a penalty for each difference from the first candidate.
        Without that penalty, noise would decide tasks that every candidate solves.
        """
        image_count = len(self._images)
        trials = self._score_candidates(candidates, band_weights)
        needs_orientation = self._needs_orientation(trials)

        def compute_cost(candidate: Candidate) -> float:
            if needs_orientation and candidate.rotation:
                return math.inf
            penalty = _compute_penalty(candidate, candidates[0], image_count)
            return trials[candidate].loss * image_count + penalty

        best = min(trials, key=compute_cost)
        if len(focuses) > 1 and trials[best].loss > _FOCUS_MARGIN:
            # `best` is scored again, because another sample of descriptors would add noise.
            variations = [best._replace(focus=focus) for focus in focuses]
            trials |= self._score_candidates(variations, band_weights)
            best = min(variations, key=compute_cost)
        return best, trials

    def _needs_orientation(self, trials: Trials) -> bool:
        """Return whether only candidates that use orientation separate some pair of classes."""
        ranking = sorted(trials, key=lambda candidate: trials[candidate].loss)
        invariant = next((item for item in ranking if item.rotation), None)
        upright = next((item for item in ranking if not item.rotation), None)
        if invariant is None or upright is None:
            return False
        y_true = self._task.y_true[self._task.get_testable_mask()]
        errors = count_pair_errors(self._held_out_scores[upright], y_true)
        baseline = count_pair_errors(self._held_out_scores[invariant], y_true)
        return separates_confused_pair(errors, baseline, y_true)

    def _score_candidates(self, candidates: list[Candidate], band_weights: BandWeights) -> Trials:
        # Each band costs a channel for each variant, so only those of largest weight are used.
        bands = sorted(band_weights, key=lambda band: -band_weights[band])[:_MAX_SURROGATE_BANDS]
        total_weight = sum(band_weights[band] for band in bands)
        grams = self._compute_grams(_list_variants(candidates, bands))

        def score_candidate(candidate: Candidate) -> Calibration:
            colour = candidate.colour
            gram = np.zeros((len(self._images),) * 2)
            for band in bands:
                weight = (1 - colour) * band_weights[band] / total_weight
                gram += weight * grams[_get_grey_variant(candidate, band)]
            if colour:
                gram += colour * grams[_get_colour_variant(candidate)]
            fit = cross_validate_gram(gram, _RIDGE_PENALTY, self._task)
            self._held_out_scores[candidate] = fit.held_out_scores
            return fit.calibration

        with single_threaded_blas:
            return dict(zip(candidates, map_each(score_candidate, candidates), strict=True))

    def _compute_grams(self, variants: list[_Variant]) -> _Grams:
        """Return the Gram matrix of each variant, and of each without its quadrants."""
        encoder = _make_surrogate_encoder(variants, self._reader, self._seed)
        images = encoder.fit_coders(self._images, cache_pixels=True, rng=self._rng)
        vectors = encoder.finish_fit(images)
        grams: _Grams = {}
        for variant, channel, block in zip(
            variants, encoder.channels_, encoder.split_vectors(vectors), strict=True
        ):
            grams[variant] = compute_gram(np.ascontiguousarray(block))
            if variant.candidate.layout == QUADRANT_LAYOUT:
                position_candidate = variant.candidate._replace(layout=POSITION_LAYOUT)
                position_variant = variant._replace(candidate=position_candidate)
                grams[position_variant] = compute_gram(_drop_quadrants(channel, block))
        return grams


def _compute_penalty(candidate: Candidate, default: Candidate, image_count: int) -> float:
    """Return the total log loss that `candidate` must gain over `default`."""
    difference_count = np.count_nonzero(np.subtract(candidate, default))
    margin = _ORIENTATION_MARGIN * (candidate.rotation != default.rotation)
    margin += _FOCUS_MARGIN * (candidate.focus != default.focus)
    return float(_NON_DEFAULT_PENALTY_NATS * difference_count + margin * image_count)


def _list_variants(candidates: list[Candidate], bands: list[int | None]) -> list[_Variant]:
    """Return the channels to encode. A vector with quadrants contains the one without them."""
    variants = []
    for candidate in candidates:
        if candidate.layout == POSITION_LAYOUT:
            candidate = candidate._replace(layout=QUADRANT_LAYOUT)
        variants += [_get_grey_variant(candidate, band) for band in bands]
        if candidate.colour:
            variants.append(_get_colour_variant(candidate))
    return list(dict.fromkeys(variants))


def _get_grey_variant(candidate: Candidate, band: int | None) -> _Variant:
    return _Variant(candidate._replace(colour=0), band)


def _get_colour_variant(candidate: Candidate) -> _Variant:
    """Colour statistics have no orientation, and without a layout no mirror image."""
    mirror = candidate.mirror and candidate.layout != NO_LAYOUT
    return _Variant(candidate._replace(colour=1, rotation=False, mirror=mirror), None)


def _make_surrogate_encoder(
    variants: list[_Variant], reader: ImageReader, seed: int
) -> ImageEncoder:
    sift = MultiscaleSIFT(patch_size=16, step=5, n_scales=3, low_contrast=0.3)
    colour_template = make_colour_channel(step=6)
    if reader.band_scales_ is not None:
        colour_template = widen_colour_channel(colour_template, len(reader.band_scales_))
    channels = {}
    for index, (candidate, band) in enumerate(variants):
        sift_template = make_sift_channel(sift, width=32).set_params(band=band)
        template = colour_template if candidate.colour else sift_template
        channels[f"variant_{index}"] = configure_channel(
            template, candidate, n_words=_WORD_COUNT, random_state=seed
        )
    return ImageEncoder(
        reader=reader.with_area(min(reader.reduced_pixels_ or _MAX_PIXELS, _MAX_PIXELS)),
        random_state=seed,
        feature_channels=channels,
        max_sample_images=_MAX_SAMPLE_IMAGES,
    )


def _drop_quadrants(channel: Channel, vectors: Floats) -> Floats:
    """Return pyramid level 0, which holds half of the squared length, scaled back to length 1."""
    assert isinstance(channel.pooling_, SpatialPyramid)
    no_features = LocalFeatures(channel.coder_.words_[:0])
    column_levels = channel.pooling_.get_column_levels(channel.coder_.code(no_features))
    whole_image_columns: Floats = vectors.compress(column_levels == 0, axis=1)
    return math.sqrt(2) * whole_image_columns
