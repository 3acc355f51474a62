"""Reads video files frame by frame, through OpenCV. A frame's id is `PATH#frame=INDEX`."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count, groupby
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._runtime.errors import ImageError
from orderless._runtime.parallel import get_thread_count, open_progress_bar
from orderless._runtime.parameters import check_integer
from orderless.io.atomic import PathLike
from orderless.io.images.batches import as_image_list, get_image_name, map_images
from orderless.io.images.mask_files import MaskedImageArray
from orderless.io.images.sources import get_mask_path
from orderless.io.regular_files import is_path_error, open_regular_file

type FrameImage = NDArray[np.uint8] | MaskedImageArray

_VIDEO_EXTENSIONS = "3gp avi flv m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts ogv ts webm wmv y4m"
VIDEO_SUFFIXES = tuple(f".{extension}" for extension in _VIDEO_EXTENSIONS.split())
FRAME_ID_SEPARATOR = "#frame="

_FRAME_ID_PATTERN = re.compile(f"(.+){FRAME_ID_SEPARATOR}([0-9]+)", re.DOTALL)
_MAX_BATCH_BYTES = 2**27
_MAX_BATCH_FRAMES = 64
_MIN_DECODED_FRACTION = 0.9
"""Of the declared length, which many containers only estimate."""


class VideoFrame(NamedTuple):
    """A decoded frame."""

    frame_index: int
    image: FrameImage
    """RGB, with the video's mask if it has one."""


def is_video_path(image: object) -> bool:
    """Return whether `image` is a path that ends with one of `VIDEO_SUFFIXES`, in any case."""
    return get_image_name(image, default="").lower().endswith(VIDEO_SUFFIXES)


def format_frame_id(path: PathLike, frame_index: int) -> str:
    return f"{os.fspath(path)}{FRAME_ID_SEPARATOR}{frame_index}"


def parse_frame_id(id: object) -> tuple[str, int] | None:
    """Return the video's path and the frame's index, or None if `id` names no frame."""
    match = _FRAME_ID_PATTERN.fullmatch(id) if isinstance(id, str) else None
    return (match[1], int(match[2])) if match and is_video_path(match[1]) else None


def read_video(path: PathLike, frame_step: int = 1) -> Iterator[tuple[str, FrameImage]]:
    """Decode a video file, one frame at a time.

    Parameters
    ----------
    path : path
        The file, or a result of `add_masks` for it.
    frame_step : int
        The frames 0, `frame_step`, 2 × `frame_step`, … are read.

    Yields
    ------
    id : str
        `PATH#frame=INDEX`.
    image : uint8 array of shape (height, width, 3)
        The upright RGB pixels, with the mask if `path` has one.

    Raises
    ------
    ImageError
        If the file is not a readable video, or after its last readable frame if it is truncated.
    """
    check_integer("frame_step", frame_step, min_value=1)
    for frame_index, image in decode_frames(path, lambda index: index % frame_step == 0):
        yield format_frame_id(path, frame_index), image


def decode_frames(path: PathLike, is_selected: Callable[[int], bool]) -> Generator[VideoFrame]:
    """Yield the frames whose index is selected. There is no seeking, which is often inexact."""
    name = os.fspath(path)
    mask_path = get_mask_path(path)
    with _open_capture(name) as capture:
        declared_count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        elapsed_seconds = 0.0
        with open_progress_bar("Reading video", max(int(declared_count), 1)) as advance_progress:
            for frame_index in count():
                if not capture.grab():
                    break
                elapsed_seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                advance_progress(1)
                if is_selected(frame_index):
                    is_decoded, bgr_pixels = capture.retrieve()
                    if not is_decoded:
                        raise ImageError(name, f"its frame {frame_index} cannot be decoded")
                    pixels = np.asarray(cv2.cvtColor(bgr_pixels, cv2.COLOR_BGR2RGB), np.uint8)
                    image = MaskedImageArray(pixels, mask_path) if mask_path else pixels
                    yield VideoFrame(frame_index, image)
        # With a variable frame rate, only the elapsed time is comparable with the declared count.
        nominal_count = max(frame_index, elapsed_seconds * capture.get(cv2.CAP_PROP_FPS)) + 1
    if not frame_index:
        raise ImageError(name, "the video has no frame that can be decoded")
    if nominal_count < _MIN_DECODED_FRACTION * declared_count:
        cause = f"the video is truncated or corrupt: {frame_index} of {declared_count:.0f} frames"
        raise ImageError(name, f"{cause} can be decoded")


def map_video_frames[Result](
    function: Callable[[FrameImage], Result], path: PathLike, is_selected: Callable[[int], bool]
) -> Generator[tuple[int, Result] | ImageError]:
    """Yield each selected frame's index and result, computed in parallel on bounded batches.

    The first error is yielded last, with the name of the video, as other frames would repeat it.
    """
    name = os.fspath(path)
    with closing(_decode_batches(path, is_selected)) as batches:
        for batch in batches:
            if isinstance(batch, ImageError):
                yield batch
                return
            results = list(map_images(function, [frame.image for frame in batch], batch_size=8))
            for frame, result in zip(batch, results, strict=True):
                if isinstance(result, ImageError):
                    yield ImageError(name, f"frame {frame.frame_index}: {result.cause}")
                    return
                yield frame.frame_index, result


def map_frames[Item, Result](
    function: Callable[[Item | FrameImage], Result],
    images: Iterable[Item],
    frame_step: int,
    title: str,
) -> Iterator[tuple[Item | str, Result] | ImageError]:
    """Yield (image, result) for each image, and (id, result) for the frames of each video."""
    for is_video, group in groupby(as_image_list(images), is_video_path):
        items = list(group)
        if not is_video:
            results = map_images(function, items, title, batch_size=8)
            for item, result in zip(items, results, strict=True):
                yield result if isinstance(result, ImageError) else (item, result)
            continue
        for item in items:
            assert isinstance(item, str | os.PathLike)
            for frame in map_video_frames(function, item, lambda index: index % frame_step == 0):
                if isinstance(frame, ImageError):
                    yield frame
                else:
                    yield format_frame_id(item, frame[0]), frame[1]


def _decode_batches(
    path: PathLike, is_selected: Callable[[int], bool]
) -> Generator[list[VideoFrame] | ImageError]:
    """Yield non-empty batches of frames, and then the error that ended them, if any."""
    batch: list[VideoFrame] = []
    errors = []
    try:
        for frame in decode_frames(path, is_selected):
            batch.append(frame)
            byte_count = len(batch) * np.asarray(frame.image).nbytes
            if len(batch) == _MAX_BATCH_FRAMES or byte_count >= _MAX_BATCH_BYTES:
                yield batch
                batch = []
    except ImageError as error:
        errors.append(error)
    if batch:
        yield batch
    yield from errors


@contextmanager
def _open_capture(path: str) -> Iterator[cv2.VideoCapture]:
    """Open `path` as a stream. FFmpeg would interpret a name as a URL or a pattern of names."""
    try:
        file = open_regular_file(path)
    except OSError as error:
        if not is_path_error(error):
            raise
        raise ImageError(path, error.strerror or str(error)) from None
    with file:
        parameters = [cv2.CAP_PROP_N_THREADS, get_thread_count()]
        stream = cast("cv2.IStreamReader", file)  # The binding accepts any `BufferedIOBase`.
        capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, parameters)
        try:
            if not capture.isOpened():
                raise ImageError(path, "it is not a video that OpenCV can read, or is truncated")
            yield capture
        finally:
            capture.release()
