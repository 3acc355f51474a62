"""`ImageIndex`: a persistent index that retrieves images of the same object or scene."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from orderless._runtime.errors import (
    BadImagesError,
    DataError,
    ImageError,
    IndexFolderError,
    SettingError,
)
from orderless._runtime.parameters import check_integer
from orderless.io.images.batches import as_image_list, map_images
from orderless.io.video import map_frames
from orderless.retrieval.configuration import VocabularyInput, initialise_index
from orderless.retrieval.indexing.adding import AddOperation, AddResult
from orderless.retrieval.indexing.entries import build_sources
from orderless.retrieval.indexing.pruning import PruneResult, prune_index, select_missing_records
from orderless.retrieval.indexing.writer import IndexWriter
from orderless.retrieval.match import Match
from orderless.retrieval.place_query import PlaceSearchSettings
from orderless.retrieval.query import SearchSettings
from orderless.retrieval.searching import build_search_function
from orderless.retrieval.sequence import SequenceSearch
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import Id, IdsLike, as_id, as_ids, sort_ids
from orderless.retrieval.storage.scanning import read_all_records
from orderless.retrieval.summary import summarise_index
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput
from orderless.stages.vocabulary.tree import VocabularyTree


class ImageIndex:
    """Opens the index in `folder`, or creates it. Threads and processes may share an index.

    Parameters
    ----------
    folder : str or path
        The index's directory. For a new index, it must be empty or not exist.
    vocabulary : fitted vocabulary, array of shape (n_words, d), path or learner, optional
        By default a tree is learned, and learned again as the index grows; an unfitted learner is
        used in the same way. Any other vocabulary is frozen. A path names a model file, a DBoW2
        text file or another index.
    recipe : {"keypoints", "places"}, optional
        "keypoints", the default for a new index, finds objects and scenes at any rotation and
        scale. "places" recognises the locations along a route under other light or seasons. Its
        `vocabulary` can only be another such index, and its `settings` only `channels` and
        `projection`.
    **settings : object
        `extractor` ("quick", "orb", … or an extractor) and its parameters, such as `max_features`;
        and `min_pixels` and `max_pixels`, the bounds on the area to which images are resized.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> images = np.random.default_rng(0).random((2, 40, 40))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     index = ImageIndex(directory)
    ...     _ = index.add(images, ids=["a", "b"])
    ...     [match.id for match in index.search(np.rot90(images[1]))]
    ['b']
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        vocabulary: VocabularyInput = None,
        *,
        recipe: str | None = None,
        **settings: object,
    ) -> None:
        self.folder = Path(folder)
        self._database = Database(self.folder)
        self._configuration = initialise_index(self._database, recipe, vocabulary, settings)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> ImageIndex:
        """Open an existing index.

        Parameters
        ----------
        folder : str or path
            The index's directory.

        Returns
        -------
        ImageIndex
            The index, with the settings that it was created with.

        Raises
        ------
        IndexFolderError
            If `folder` has no index, or the index is damaged.
        """
        if not Database(Path(folder)).is_initialised():
            raise IndexFolderError(f"{folder}: there is no index here; create one with `index add`")
        return cls(folder)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).open, (self.folder.absolute(),)

    def __len__(self) -> int:
        with self._database.begin_read() as transaction:
            return transaction.images.count_records()

    def __contains__(self, id: object) -> bool:
        with self._database.begin_read() as transaction:
            return bool(transaction.images.find_keys(as_id(id)))

    @property
    def ids(self) -> list[Id]:
        """All ids: the sorted integers, then the sorted strings."""
        return sort_ids(record.id for record in read_all_records(self._database))

    @property
    def vocabulary(self) -> VocabularyTree | None:
        """A copy of the current vocabulary, or None until one is learned or for "places"."""
        with self._database.begin_read() as transaction:
            quantiser = transaction.files.load_quantiser()
        return quantiser.to_tree() if quantiser else None

    def describe(self, image: ImageInput) -> LocalFeatures:
        """Extract the features that `add` and `search` would extract from an image.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            `LocalFeatures` are only validated.

        Returns
        -------
        LocalFeatures
            The features, which `add` and `search` accept instead of the image.
        """
        return self._configuration.extract_features(image)

    def add(
        self,
        images: Iterable[ImageInput],
        ids: IdsLike | None = None,
        *,
        skip_bad: bool = False,
        frame_step: int = 1,
    ) -> AddResult:
        """Add images, committing them in batches. Unchanged files are not read.

        An image is replaced if its id is in `ids`, or if its file was modified in place. A
        different file with the same path is added as a second image, and a moved file is
        recognised by its content.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`. The path of a video adds its frames, with
            the ids `PATH#frame=INDEX`.
        ids : iterable of str or int, optional
            A unique id for each image. The default is a file's path, or else an unused integer.
        skip_bad : bool
            Return the errors of unusable images in `skipped`, instead of raising them.
        frame_step : int
            Every `frame_step`-th frame of a video is added.

        Returns
        -------
        AddResult
            The ids that were `added`, `unchanged`, `featureless`, `replaced`, `moved` and
            `displaced`, and the errors in `skipped`.

        Raises
        ------
        BadImagesError
            If an image is unusable and `skip_bad` is false. The other images are still added.
        """
        check_integer("frame_step", frame_step, min_value=1)
        sources = build_sources(as_image_list(images), None if ids is None else as_ids(ids))
        result = AddOperation(self._database, self._configuration).add_sources(sources, frame_step)
        if result.skipped and not skip_bad:
            raise BadImagesError(result.skipped)
        return result

    def remove(self, ids: IdsLike) -> int:
        """Remove images in one transaction.

        Parameters
        ----------
        ids : str, int or path, or an iterable of these
            Ids, file paths, or directories, which match all indexed files below them.

        Returns
        -------
        int
            The number of removed images.

        Raises
        ------
        DataError
            If an item of `ids` matches no image. Nothing is then removed.
        """
        id_list = as_ids(ids)
        with self._database.begin_write() as transaction:
            keys_by_id = {id: transaction.images.find_keys(id, recursive=True) for id in id_list}
            if unknown_ids := [str(id) for id in id_list if not keys_by_id[id]]:
                id_text = ", ".join(unknown_ids)
                raise DataError(f"{self.folder}: nothing removed; unknown ids: {id_text}")
            unique_keys = sorted({key for keys in keys_by_id.values() for key in keys})
            IndexWriter(transaction).remove_keys(unique_keys)
        return len(unique_keys)

    def find_missing(self) -> list[Id]:
        """Find the images whose file does not exist, or whose path another image now has.

        Returns
        -------
        list of str or int
            Their sorted ids.
        """
        missing_records = select_missing_records(read_all_records(self._database))
        return sort_ids(record.id for record in missing_records)

    def prune(self, *, missing_directories: bool = False, dry_run: bool = False) -> PruneResult:
        """Remove the images whose files were deleted.

        Parameters
        ----------
        missing_directories : bool
            Also remove those whose directory is missing or has been replaced, as is the case for
            an unmounted volume.
        dry_run : bool
            Return the result without changing the index.

        Returns
        -------
        PruneResult
            The ids that were `removed`, and the ids of the missing images that were `kept`.
        """
        return prune_index(self._database, missing_directories=missing_directories, dry_run=dry_run)

    def search(
        self,
        image: ImageInput,
        top: int = SearchSettings.top,
        exclude: IdsLike = (),
        **settings: object,
    ) -> list[Match]:
        """Find the indexed images that show the same object or scene as `image`.

        With the recipe "keypoints", if no match is verified, the search is repeated with more
        features and assignments, unless `image` is `LocalFeatures`.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            The query.
        top : int
            The maximum number of matches.
        exclude : str, int or path, or an iterable of these
            The ids or file paths of images to omit.
        **settings : object
            Any of the keywords under Other Parameters.

        Other Parameters
        ----------------
        keep_unverified : bool, default False
            Fill the list with the best images that failed geometric verification.
        verify : int, default 50, or 48 for "places"
            The best-ranked max(`verify`, `top`) images are verified. 0 disables verification.
        min_score : float, default 8
            The score from which a match is verified. Only "places" has it, and has none of the
            following.
        min_inliers : int, default 9
            The minimum inlier count. Up to three times as many are required if they lie in a small
            patch or a thin strip.
        scoring : str, default "hamming"
            "hamming", or a weighting of word counts: "binary", "tf" or "tf-idf".
        assignments : int, default 5
            The number of words in which each query feature is looked up.

        Returns
        -------
        list of Match
            The matches, best first; empty if there is none.
        """
        return self._build_search_function({"top": top, **settings}, exclude)(image)

    def search_each(
        self,
        images: Iterable[ImageInput],
        top: int = SearchSettings.top,
        exclude: IdsLike = (),
        **settings: object,
    ) -> Iterator[list[Match] | ImageError]:
        """Run `search` for several images in parallel.

        Parameters
        ----------
        images : iterable of images
            The queries: paths, arrays, PIL images or `LocalFeatures`.
        top : int
            The maximum number of matches for each query.
        exclude : str, int or path, or an iterable of these
            The ids or file paths of images to omit.
        **settings : object
            The other keywords of `search`.

        Yields
        ------
        list of Match or ImageError
            Each query's matches, or its error, in the order of `images`.
        """
        search_image = self._build_search_function({"top": top, **settings}, exclude)
        return map_images(search_image, images, "Searching", batch_size=8)

    def search_frames(
        self,
        images: Iterable[ImageInput],
        frame_step: int = 1,
        exclude: IdsLike = (),
        **settings: object,
    ) -> Iterator[tuple[ImageInput, list[Match]] | ImageError]:
        """Run `search` for images and for the frames of videos, in parallel.

        Parameters
        ----------
        images : iterable of images and paths of videos
            The queries.
        frame_step : int
            Every `frame_step`-th frame of a video is a query.
        exclude : str, int or path, or an iterable of these
            The ids or file paths of images to omit.
        **settings : object
            `top`, and the keywords under Other Parameters of `search`.

        Yields
        ------
        (query, list of Match) or ImageError
            In order, each image or frame id with its matches, or an image's or video's error.
        """
        check_integer("frame_step", frame_step, min_value=1)
        search_image = self._build_search_function(settings, exclude)
        return map_frames(search_image, images, frame_step, "Searching")

    def start_sequence(self, *, keep_history: bool = False, **settings: object) -> SequenceSearch:
        """Start a search for consecutive frames, in an index with the recipe "places".

        The order of the index is the order in which its images were added.

        Parameters
        ----------
        keep_history : bool
            Keep up to 2 kB for each query, so that `write_search_report` can draw the sequence.
        **settings : object
            `top`, `keep_unverified`, `verify` and `min_score`, as for `search`.

        Returns
        -------
        SequenceSearch
            An object whose `search` takes one frame at a time.
        """
        if not self._configuration.is_for_places:
            raise SettingError(
                f'{self.folder}: a sequence search requires an index with the recipe "places"'
            )
        search_settings = PlaceSearchSettings.from_keywords(settings)
        return SequenceSearch(
            self._database, self._configuration, search_settings, [] if keep_history else None
        )

    def summary(self) -> dict[str, Any]:
        """Verify the whole index without blocking writers, and return its statistics.

        Returns
        -------
        dict
            JSON-serialisable values: `format_version`, `bytes`, `holds` and `recipe`; the counts of
            `images`, `features` and `words`; the `featureless` and `missing` ids; the type of the
            `descriptors`; whether the vocabulary is `frozen`; and the `settings`.
        """
        return summarise_index(self._database, self._configuration)

    def _build_search_function(
        self, settings: Mapping[str, object], exclude: IdsLike
    ) -> Callable[[ImageInput], list[Match]]:
        return build_search_function(self._database, self._configuration, settings, as_ids(exclude))
