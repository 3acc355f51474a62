"""Selects the image pairs to match for 3-D reconstruction."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from orderless._runtime.parallel import map_each
from orderless.io.images.batches import as_image_list
from orderless.io.images.exif import read_photo_metadata
from orderless.retrieval.matching.collection import Collection
from orderless.retrieval.matching.view_graph import (
    DEFAULT_TOP,
    GraphSettings,
    Pairs,
    build_view_graph,
)
from orderless.retrieval.storage.checkpoint import open_checkpoint
from orderless.stages.protocols import ImageInput


def find_pairs(
    images: Iterable[ImageInput],
    top: int = DEFAULT_TOP,
    keep_unverified: bool = False,
    **settings: object,
) -> Pairs:
    """Pair each image with the images that match it best.

    Parameters
    ----------
    images : iterable of images
        Paths, arrays, PIL images or `LocalFeatures`.
    top : int
        The number of best pairs that are selected for each image. A verified pair is also selected
        if it is needed to keep the images connected.
    keep_unverified : bool
        Fill each image's `top` pairs with the best that failed geometric verification.
    **settings : object
        Keywords of `ImageIndex` and of `ImageIndex.search`. The default features are more numerous
        and finer than an index's.

    Returns
    -------
    Pairs
        `pairs`, the connected `groups` and the `isolated` images, as indices into `images`.
    """
    images = as_image_list(images)
    keywords = {"top": top, "keep_unverified": keep_unverified, **settings}
    graph_settings = GraphSettings.from_keywords(keywords)
    with (
        TemporaryDirectory(prefix="orderless-", ignore_cleanup_errors=True) as directory,
        open_checkpoint(Path(directory, "features")) as checkpoint,
    ):
        min_inliers = graph_settings.search.min_inliers
        collection = Collection(images, checkpoint, graph_settings.index_keywords, min_inliers)
        metadata = list(map_each(read_photo_metadata, images))
        return build_view_graph(collection, metadata, graph_settings)
