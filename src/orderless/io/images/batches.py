"""Maps a function over images. A bad image yields its error, and the others are still processed."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, overload

import numpy as np

from orderless._runtime.errors import BadImagesError, DataError, ImageError
from orderless._runtime.parallel import map_batches
from orderless.io.images.arrays import check_batch_shape, convert_to_array


def get_image_name(image: object, default: str = "image") -> str:
    """Return the path of `image`, or `default` if it is not a path."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else default


def as_image_list[Item](images: Iterable[Item]) -> list[Item]:
    """Return `images` as a list. Raise `DataError` if it is empty, or may be a single image."""
    if hasattr(images, "__array__") and not (hasattr(images, "shape") and np.iterable(images)):
        images = convert_to_array(images)
    check_batch_shape(tuple(getattr(images, "shape", ())))
    if isinstance(images, str) or not np.iterable(images):
        raise DataError("expected a list of images; pass [image], or find_images(directory)")
    image_list = list(images)
    if not image_list:
        raise DataError("there are no images")
    return image_list


def select_evenly_spaced_images[Item](images: Sequence[Item], count: int = 31) -> list[Item]:
    """Return up to `count` of `images`, at evenly spaced indices."""
    indices = np.unique(np.linspace(0, len(images) - 1, count).astype(int))
    return [images[index] for index in indices]


def map_representative_images[Item, Result](
    function: Callable[[Item], Result], images: Sequence[Item]
) -> list[Result]:
    """Return the results for the valid images of an evenly spaced sample.

    If the sample has none, use all `images`. Raise `BadImagesError` if all of those are bad.
    """
    for subset in select_evenly_spaced_images(images), images:
        results = list(map_images(function, subset))
        if valid_results := [result for result in results if not isinstance(result, ImageError)]:
            return valid_results
    raise BadImagesError([result for result in results if isinstance(result, ImageError)])


@overload
def map_images[Item, Result](
    function: Callable[[Item], Result],
    images: Iterable[Item],
    title: str | None = None,
    *,
    batch_size: int = 32,
    allow_cluster: bool = False,
) -> Generator[Result | ImageError]: ...


@overload
def map_images[Item, Intermediate, Result](
    function: Callable[[Item], Intermediate],
    images: Iterable[Item],
    title: str | None = None,
    *,
    batch_function: Callable[[list[Intermediate]], Iterable[Result]],
    batch_size: int = 32,
    allow_cluster: bool = False,
) -> Generator[Result | ImageError]: ...


def map_images[Item, Intermediate](
    function: Callable[[Item], Intermediate],
    images: Iterable[Item],
    title: str | None = None,
    *,
    batch_function: Callable[[list[Intermediate]], Iterable[object]] = list,
    batch_size: int = 32,
    allow_cluster: bool = False,
) -> Generator[Any]:
    """Yield `function(image)` for each image in order, or the `ImageError` that it raises.

    `batch_function` maps all valid results of a batch in one call, on the same thread. A `title`
    enables a progress bar.
    """
    indexed_images = list(enumerate(as_image_list(images)))
    batches = map_batches(
        partial(_run_batch, function, batch_function),
        indexed_images,
        max_size=batch_size,
        title=title,
        allow_cluster=allow_cluster,
    )
    with closing(batches):
        for batch in batches:
            yield from batch


def unwrap_results[Result](results: Iterable[Result | ImageError]) -> Iterator[Result]:
    """Yield the valid results, and then raise `BadImagesError` if there were any errors."""
    errors = []
    for result in results:
        if isinstance(result, ImageError):
            errors.append(result)
        else:
            yield result
    if errors:
        raise BadImagesError(errors)


def _run_batch[Item, Intermediate, Result](
    function: Callable[[Item], Intermediate],
    batch_function: Callable[[list[Intermediate]], Iterable[Result]],
    indexed_images: list[tuple[int, Item]],
) -> list[Result | ImageError]:
    results: list[Intermediate | ImageError] = []
    for index, image in indexed_images:
        try:
            results.append(function(image))
        except ImageError as error:
            name = get_image_name(image, default=f"images[{index}]")
            results.append(ImageError(name, error.cause))
    valid_results = [result for result in results if not isinstance(result, ImageError)]
    batch_outputs = iter(batch_function(valid_results) if valid_results else ())
    return [result if isinstance(result, ImageError) else next(batch_outputs) for result in results]
