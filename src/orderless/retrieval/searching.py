"""Searches for one image, from its file to its matches, with the method of the index's recipe."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from orderless._runtime.errors import ImageError
from orderless.io.images.batches import get_image_name
from orderless.retrieval.configuration import IndexConfiguration
from orderless.retrieval.match import Match
from orderless.retrieval.place_query import PlaceSearchSettings, search_places
from orderless.retrieval.query import SearchSettings, run_query
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import Id
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput


def build_search_function(
    database: Database,
    configuration: IndexConfiguration,
    settings: Mapping[str, object],
    excluded_ids: list[Id],
) -> Callable[[ImageInput], list[Match]]:
    """Validate `settings`, and return a function that returns an image's matches."""
    if configuration.is_for_places:
        place_settings = PlaceSearchSettings.from_keywords(settings)
        return lambda image: search_places(
            database, configuration.extract_grid(image), place_settings, excluded_ids
        )
    search_settings = SearchSettings.from_keywords(settings)
    return partial(_search_keypoints, database, configuration, search_settings, excluded_ids)


def _search_keypoints(
    database: Database,
    configuration: IndexConfiguration,
    settings: SearchSettings,
    excluded_ids: list[Id],
    image: ImageInput,
) -> list[Match]:
    try:
        features = configuration.extract_features(image)
        matches = run_query(database, features, settings, excluded_ids)
        is_final = not settings.verify or any(match.inliers for match in matches)
        if is_final or isinstance(image, LocalFeatures):
            return matches
        # Clutter may have exhausted `max_features`, or blur may have changed the words.
        retry_features = configuration.extract_more_features(image, features)
        matches = run_query(database, retry_features, settings.to_retry_settings(), excluded_ids)
        if retry_features is features:
            return matches
        # The indices would refer to features that `describe` does not return.
        return [
            replace(match, feature_indices=np.full_like(match.feature_indices, -1))
            for match in matches
        ]
    except ImageError as error:
        raise ImageError(get_image_name(image, error.name), error.cause) from None
