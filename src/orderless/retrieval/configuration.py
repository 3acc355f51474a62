"""The settings that are fixed when an index is created: its recipe, stages and vocabulary."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from orderless._runtime.arrays import describe_descriptor_type
from orderless._runtime.errors import IndexFolderError, SettingError
from orderless._runtime.parameters import check_choice, check_integer
from orderless.io.images.reader import ImageReader
from orderless.io.model_file.registry import find_format_name, get_choices, get_stage_class
from orderless.io.model_file.serialization import load
from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.scoring.quantiser import Quantiser
from orderless.retrieval.scoring.vocabulary import as_tree
from orderless.retrieval.storage.array_files import compute_array_checksum
from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.settings_table import StoredSettings
from orderless.stages.features.gradient_cells import GradientCells
from orderless.stages.features.keypoints import ORB
from orderless.stages.features.local import LocalFeatures, check_features
from orderless.stages.features.masking import describe_valid_pixels
from orderless.stages.features.quick_sift import QuickSIFT
from orderless.stages.protocols import (
    Extractor,
    ImageInput,
    Stage,
    VocabularyLearner,
    VocabularySource,
    is_unfitted_learner,
)
from orderless.stages.settings import (
    configure_stages,
    extract_vocabulary,
    make_unknown_setting_error,
)
from orderless.stages.vocabulary.dbow import is_dbow_name, read_dbow_vocabulary

type VocabularyInput = VocabularySource | str | os.PathLike[str] | None

KEYPOINTS_RECIPE = "keypoints"
PLACES_RECIPE = "places"
INDEX_RECIPES = KEYPOINTS_RECIPE, PLACES_RECIPE

_PLACE_PIXELS = 288 * 168
_PLACE_SETTINGS = ["channels", "projection"]
"""The image area and the extractor are fixed, as the scale of the scores depends on them."""
_DEFAULT_MIN_PIXELS = 256 * 256
_DEFAULT_MAX_PIXELS = 800 * 600
_MAX_FEATURE_LIMIT = 2**24
_SATURATED_FRACTION = 0.7
"""The fraction of `max_features` that counts as reaching it, as ORB has a quota for each scale."""


@dataclass(frozen=True)
class IndexConfiguration:
    """The stages of an index."""

    extractor: Extractor
    reader: ImageReader
    learner: VocabularyLearner | None
    recipe: str = KEYPOINTS_RECIPE

    @property
    def is_for_places(self) -> bool:
        return self.recipe == PLACES_RECIPE

    @classmethod
    def from_stored_settings(cls, settings: StoredSettings) -> Self:
        extractor = _deserialise_stage("extractor", settings["extractor"])
        learner = None
        if settings["vocabulary"] is not None:
            learner = _deserialise_stage("vocabulary", settings["vocabulary"])
        try:
            reader = ImageReader(
                settings["min_pixels"],
                settings["max_pixels"],
                channels=settings["channels"],
                projection=settings["projection"],
            )
            reader.check_fit()
            check_choice("recipe", settings["recipe"], INDEX_RECIPES)
        except SettingError as error:
            raise DamageError(str(error)) from error
        return cls(extractor, reader, learner, settings["recipe"])

    def to_stored_settings(self) -> dict[str, object]:
        extractor = _serialise_stage("extractor", self.extractor)
        learner = None if self.learner is None else _serialise_stage("vocabulary", self.learner)
        stages = {"extractor": extractor, "vocabulary": learner}
        return {"recipe": self.recipe, **stages, **self.get_reader_settings()}

    def to_user_settings(self) -> dict[str, object]:
        """Return the settings by the keywords of `ImageIndex`."""
        if self.is_for_places:
            reader_settings = self.get_reader_settings().items()
            return {key: value for key, value in reader_settings if key in _PLACE_SETTINGS}
        extractor_name, extractor_parameters = _serialise_stage("extractor", self.extractor)
        return {
            "extractor": extractor_name,
            **extractor_parameters,
            **self.get_reader_settings(),
            "vocabulary": None if self.learner is None else repr(self.learner),
        }

    def get_reader_settings(self) -> dict[str, object]:
        """Return the reader's parameters as JSON values, without those that are unset."""
        settings = {"min_pixels": self.reader.min_pixels, "max_pixels": self.reader.max_pixels}
        band_settings = {
            "channels": np.asarray(self.reader.channels).tolist(),
            "projection": self.reader.projection,
        }
        return settings | {key: value for key, value in band_settings.items() if value is not None}

    def apply_settings(self, settings: Mapping[str, object]) -> Self:
        """Return a copy with `settings` applied to the extractor and the reader."""
        if self.is_for_places and (unknown_names := settings.keys() - _PLACE_SETTINGS):
            raise make_unknown_setting_error(min(unknown_names), _PLACE_SETTINGS)
        stages = configure_stages({"extractor": self.extractor, "reader": self.reader}, settings)
        reader = stages["reader"]
        if reader.max_pixels is not None:
            check_integer("max_pixels", reader.max_pixels, min_value=1, max_value=math.inf)
        reader.check_fit()
        return replace(self, **stages)

    def extract_features(self, image: ImageInput) -> LocalFeatures:
        """Return the features of `image`, with positions in its original pixels."""
        if isinstance(image, LocalFeatures):
            return check_features(image)
        pixels, original_shape = self.reader.read_masked_with_shape(image, self.extractor.colour)
        return describe_valid_pixels(self.extractor, *pixels).stretched_to(original_shape)

    def extract_grid(self, image: ImageInput) -> CellGrid:
        """Return the cells of `image`, for the recipe "places"."""
        return CellGrid.from_features(self.extract_features(image))

    def extract_more_features(self, image: ImageInput, features: LocalFeatures) -> LocalFeatures:
        """Return `features`, or if they reached `max_features`, up to 2.5 times as many."""
        limit = self.extractor.get_params().get("max_features")
        if limit is None or len(features) < _SATURATED_FRACTION * limit:
            return features
        raised_limit = min(5 * limit // 2, _MAX_FEATURE_LIMIT)
        extractor = clone(self.extractor).set_params(max_features=raised_limit)
        return replace(self, extractor=extractor).extract_features(image)


def initialise_index(
    database: Database,
    recipe: str | None,
    vocabulary: VocabularyInput,
    settings: Mapping[str, object],
) -> IndexConfiguration:
    """Create the index if it does not exist, and return its configuration.

    Raises `SettingError` if an existing index has another `recipe`, `vocabulary` or `settings`.
    """
    if recipe is not None:
        check_choice("recipe", recipe, INDEX_RECIPES)
    stored = _read_configuration(database)
    if stored and recipe not in (None, stored.recipe):
        raise _make_conflict_error(database, f"recipe={stored.recipe}")
    if (stored.recipe if stored else recipe) == PLACES_RECIPE:
        return _initialise_place_index(database, vocabulary, settings)
    return _initialise_keypoint_index(database, vocabulary, settings)


def _read_configuration(database: Database) -> IndexConfiguration | None:
    if not database.is_initialised():
        return None
    with database.begin_read() as transaction:
        return IndexConfiguration.from_stored_settings(transaction.settings.read_values())


def _make_conflict_error(database: Database, stored_setting: str) -> SettingError:
    return SettingError(
        f"{database.directory}: this index was made with {stored_setting}, which cannot change"
    )


def _initialise_place_index(
    database: Database, source: VocabularyInput, settings: Mapping[str, object]
) -> IndexConfiguration:
    vocabulary = None if source is None else _load_place_vocabulary(source)
    reader = ImageReader(min_pixels=_PLACE_PIXELS, max_pixels=_PLACE_PIXELS)
    defaults = IndexConfiguration(GradientCells(), reader, learner=None, recipe=PLACES_RECIPE)
    if not database.is_initialised():
        _create_index(database, defaults.apply_settings(settings), vocabulary)
    with database.begin_read() as transaction:
        stored = IndexConfiguration.from_stored_settings(transaction.settings.read_values())
        stored_vocabulary = transaction.files.load_place_vocabulary()
    requested = replace(stored, recipe=PLACES_RECIPE).apply_settings(settings)
    conflicts = _list_conflicts(stored, requested)
    if vocabulary and (
        compute_array_checksum(vocabulary) != compute_array_checksum(stored_vocabulary or ())
    ):
        conflicts.append("another vocabulary")
    if conflicts:
        raise _make_conflict_error(database, conflicts[0])
    return stored


def _load_place_vocabulary(source: VocabularyInput) -> PlaceVocabulary:
    message = 'the vocabulary of the recipe "places" must be a non-empty index with that recipe'
    if not isinstance(source, str | os.PathLike):
        raise SettingError(message)
    database = Database(Path(source))
    if database.is_initialised():
        with database.begin_read() as transaction:
            if vocabulary := transaction.files.load_place_vocabulary():
                return vocabulary
    raise SettingError(f"{os.fspath(source)}: {message}")


def _initialise_keypoint_index(
    database: Database, vocabulary: VocabularyInput, settings: Mapping[str, object]
) -> IndexConfiguration:
    inherited_settings: dict[str, object] = {}
    if isinstance(vocabulary, str | os.PathLike):
        vocabulary, inherited_settings = _load_vocabulary(Path(vocabulary))
    learner = None
    quantiser = None
    if is_unfitted_learner(vocabulary):
        learner = vocabulary
    elif vocabulary is not None:
        quantiser = Quantiser.from_tree(as_tree(vocabulary))
    if not database.is_initialised():
        defaults = _build_default_configuration(learner, quantiser)
        configuration = defaults.apply_settings({**inherited_settings, **settings})
        _check_extractor(configuration.extractor, quantiser if "extractor" in settings else None)
        _create_index(database, configuration, quantiser)
    with database.begin_read() as transaction:
        stored = IndexConfiguration.from_stored_settings(transaction.settings.read_values())
        stored_quantiser = transaction.files.load_quantiser()
    requested = replace(stored, learner=learner or stored.learner)
    conflicts = _list_conflicts(stored, requested.apply_settings(settings))
    if quantiser and not (stored_quantiser and _has_same_tree(quantiser, stored_quantiser)):
        conflicts.append("another vocabulary")
    if conflicts:
        raise _make_conflict_error(database, conflicts[0])
    return stored


def _build_default_configuration(
    learner: VocabularyLearner | None, quantiser: Quantiser | None
) -> IndexConfiguration:
    is_binary = quantiser is not None and quantiser.centres.dtype == np.uint8
    reader = ImageReader(min_pixels=_DEFAULT_MIN_PIXELS, max_pixels=_DEFAULT_MAX_PIXELS)
    return IndexConfiguration(ORB() if is_binary else QuickSIFT(), reader, learner)


def _check_extractor(extractor: Extractor, quantiser: Quantiser | None) -> None:
    """Validate the extractor's parameters by running it, and compare its output to the words."""
    blank_image = np.zeros((8, 8, 3) if extractor.colour else (8, 8), np.float32)
    descriptor_type = describe_descriptor_type(extractor.describe(blank_image).descriptors)
    if quantiser and descriptor_type != (word_type := describe_descriptor_type(quantiser.centres)):
        raise SettingError(f"the extractor gives {descriptor_type}, but the words have {word_type}")


def _create_index(
    database: Database,
    configuration: IndexConfiguration,
    vocabulary: Quantiser | PlaceVocabulary | None,
) -> None:
    values = configuration.to_stored_settings()
    database.create_directory()
    with database.begin_write() as transaction:
        if transaction.settings.is_empty():  # Another process may have created the index.
            is_frozen = vocabulary is not None
            transaction.settings.write_values(
                **values, frozen=is_frozen, learned_from=0, unlearned=0
            )
            if vocabulary:
                transaction.files.replace_vocabulary(vocabulary)


def _list_conflicts(stored: IndexConfiguration, requested: IndexConfiguration) -> list[str]:
    """Return "name=value" for each stored setting that differs from the requested one."""
    if stored.recipe != requested.recipe:  # Another process has created the index.
        return [f"recipe={stored.recipe}"]
    requested_settings = requested.to_user_settings()
    stored_settings = {"channels": None, "projection": None} | stored.to_user_settings()
    return [
        f"{name}={value}"
        for name, value in stored_settings.items()
        if requested_settings.get(name) != value
    ]


def _has_same_tree(first: Quantiser, second: Quantiser) -> bool:
    first_checksum = compute_array_checksum([first.centres, first.first_child])
    return first_checksum == compute_array_checksum([second.centres, second.first_child])


def _load_vocabulary(path: Path) -> tuple[VocabularySource, dict[str, object]]:
    """Return the vocabulary of an index, DBoW2 file or model file, and the settings it implies."""
    if path.is_dir():
        return _load_index_vocabulary(path)
    if is_dbow_name(path):
        return read_dbow_vocabulary(path), {}
    model = load(path)
    encoder = getattr(model, "encoder_", model)
    if getattr(encoder, "transforms_", None):
        raise SettingError(f"{path}: an index cannot use words of transformed descriptors")
    extractor = getattr(encoder, "extractor_", None)
    return extract_vocabulary(model, path), {"extractor": extractor} if extractor else {}


def _load_index_vocabulary(directory: Path) -> tuple[VocabularySource, dict[str, object]]:
    database = Database(directory)
    if database.is_initialised():
        with database.begin_read() as transaction:
            if quantiser := transaction.files.load_quantiser():
                stored = IndexConfiguration.from_stored_settings(transaction.settings.read_values())
                settings = {"extractor": stored.extractor, **stored.get_reader_settings()}
                return quantiser.to_tree(), settings
            if transaction.files.load_place_vocabulary():
                raise SettingError(f'{directory}: its vocabulary requires the recipe "places"')
    raise IndexFolderError(f"{directory}: the directory has no index with a vocabulary")


def _serialise_stage(role: str, stage: Stage) -> tuple[str, dict[str, object]]:
    """Return the stage's registered name and its parameters as JSON values."""
    stage_role, _, name = (find_format_name(stage) or "").partition("/")
    if stage_role != role:
        raise SettingError(f"an index cannot store a {type(stage).__name__} as its {role}")
    return name, {key: np.asarray(value).tolist() for key, value in stage.get_params().items()}


def _deserialise_stage(role: str, description: object) -> Any:
    """Return the stage for a stored result of `_serialise_stage`."""
    match description:
        case [str(name), dict(parameters)] if name in get_choices(role):
            stage = get_stage_class(f"{role}/{name}")()
            if parameters.keys() <= stage.get_params().keys():
                return stage.set_params(**parameters)
    raise DamageError(f"the setting {role!r} is malformed")
