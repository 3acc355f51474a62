"""Indexes a collection in a temporary directory, to query it with its own images."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np

from orderless.io.images.batches import map_images, unwrap_results
from orderless.retrieval.index import ImageIndex
from orderless.retrieval.indexing.writer import split_into_commits
from orderless.stages.features.local import LocalFeatures


@contextmanager
def open_temporary_index(settings: Mapping[str, object]) -> Iterator[ImageIndex]:
    """Yield an empty index, with `settings` as the keywords of `ImageIndex`."""
    with TemporaryDirectory(prefix="orderless-", ignore_cleanup_errors=True) as directory:
        yield ImageIndex(directory, **cast(Mapping[str, Any], settings))


def add_collection(
    index: ImageIndex, image_indices: list[int], load_features: Callable[[int], LocalFeatures]
) -> None:
    """Add each image with its index as its id, holding one batch of features in memory."""
    # In random order, so that the vocabulary is learned from all parts of the collection.
    order = np.random.default_rng(0).permutation(image_indices).tolist()
    results = map_images(load_features, order, "Indexing")
    with closing(results):
        entries = zip(order, unwrap_results(results), strict=True)
        for batch in split_into_commits(entries, lambda entry: len(entry[1])):
            index.add([features for _, features in batch], [id for id, _ in batch])
