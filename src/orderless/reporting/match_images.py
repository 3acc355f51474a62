"""Draws a query beside its match, with a line for each of a subset of the correspondences."""

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from orderless._runtime.errors import ImageError
from orderless.io.images.reader import ImageLike
from orderless.io.video import decode_frames, parse_frame_id
from orderless.models.explanation import read_display_pixels_and_shape
from orderless.reporting.thumbnails import to_pil_image
from orderless.retrieval.match import Match

_PANEL_HEIGHT = 240
_PANEL_WIDTH = 2 * _PANEL_HEIGHT
_PANEL_GAP = 8
_TARGET_LINE_COUNT = 40
_LINE_COLOUR = "#ffd400"
_FRAME_JPEG_QUALITY = 95

type FrameKey = tuple[str, int]
"""A video's path and a frame's index."""
type EncodedPanel = tuple[bytes, float]
"""The fields of a `_Panel`, with the image as JPEG, as a report may need 2,000 of them."""


class _Panel(NamedTuple):
    image: Image.Image
    scale: float
    """The size of `image` relative to the original."""


def read_video_panels(
    query_matches: Iterable[tuple[ImageLike, Match | None]],
) -> dict[FrameKey, EncodedPanel]:
    """Return the readable video frames among `query_matches`, decoding each video once."""
    indices_by_path = defaultdict(set)
    for query, match in query_matches:
        for _, frame_key in _list_sources(query, match):
            if frame_key:
                indices_by_path[frame_key[0]].add(frame_key[1])
    panels = {}
    for path, indices in indices_by_path.items():
        last_index = max(indices)
        with suppress(ImageError), closing(decode_frames(path, indices.__contains__)) as frames:
            for frame_index, pixels in frames:
                if panel := _read_panel(pixels):
                    buffer = io.BytesIO()
                    panel.image.save(buffer, "JPEG", quality=_FRAME_JPEG_QUALITY)
                    panels[path, frame_index] = buffer.getvalue(), panel.scale
                if frame_index == last_index:
                    break
    return panels


def draw_match(
    query: ImageLike,
    match: Match | None = None,
    video_panels: Mapping[FrameKey, EncodedPanel] | None = None,
    *,
    match_path: str | None = None,
) -> Image.Image | None:
    """Return the query and its match side by side. An unreadable image is omitted.

    `match_path` is the file of a match that does not come from an index.
    """
    panels = []
    for source, frame_key in _list_sources(query, match, match_path):
        if video_panels and frame_key and frame_key in video_panels:
            jpeg, scale = video_panels[frame_key]
            panels.append(_Panel(Image.open(io.BytesIO(jpeg)), scale))
        elif panel := _read_panel(source):
            panels.append(panel)
    if not panels:
        return None
    width = sum(panel.image.width + _PANEL_GAP for panel in panels) - _PANEL_GAP
    height = max(panel.image.height for panel in panels)
    canvas = Image.new("RGB", (width, height), "white")
    canvas.paste(panels[0].image)
    if match and len(panels) == 2:
        query_panel, match_panel = panels
        x_offset = query_panel.image.width + _PANEL_GAP
        canvas.paste(match_panel.image, (x_offset, 0))
        stride = max(1, match.inliers // _TARGET_LINE_COUNT)
        scales = np.repeat([query_panel.scale, match_panel.scale], 2)
        lines = match.correspondences[::stride] * scales + [0, 0, x_offset, 0]
        drawing = ImageDraw.Draw(canvas)
        for line in lines:
            drawing.line(line.tolist(), _LINE_COLOUR)
    return canvas


def _list_sources(
    query: ImageLike, match: Match | None, match_path: str | None = None
) -> list[tuple[ImageLike, FrameKey | None]]:
    """Return the query and the match's file, if it has one, each with its key if it is a frame."""
    sources: list[tuple[ImageLike, FrameKey | None]] = [(query, parse_frame_id(query))]
    if match and (path := match_path or match.path):
        frame = parse_frame_id(match.id)
        sources.append((path, (path, frame[1]) if frame else None))
    return sources


def _read_panel(source: ImageLike) -> _Panel | None:
    """Return `source` scaled to fit a panel, or None if it cannot be read."""
    area = _PANEL_WIDTH * _PANEL_HEIGHT
    try:
        pixels, (original_height, _) = read_display_pixels_and_shape(source, (area, area))
    except ImageError:
        return None
    image = to_pil_image(pixels)
    image.thumbnail((_PANEL_WIDTH, _PANEL_HEIGHT))
    return _Panel(image, scale=image.height / original_height)
