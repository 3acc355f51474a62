"""Seeded frames along a synthetic route, for the tests of place recognition."""

from functools import cache

import cv2
import numpy as np
from views import make_textured_image

FRAME_SHAPE = 168, 288
FRAME_SPACING = 72
"""The pixels by which the camera moves between consecutive positions."""


@cache
def make_panorama(seed):
    return make_textured_image(seed, (FRAME_SHAPE[0], 64 * FRAME_SPACING))


def render_day_frame(position, seed=0):
    left = round(position * FRAME_SPACING)
    return make_panorama(seed)[:, left : left + FRAME_SHAPE[1]].copy()


def render_night_frame(position, seed=0, noise=2):
    """Return the frame with inverted contrast, uneven light and noise."""
    rng = np.random.default_rng([seed, round(100 * position)])
    light = np.linspace(0.15, 0.6, FRAME_SHAPE[1])
    pixels = (255 - render_day_frame(position, seed)) * light + rng.normal(0, noise, FRAME_SHAPE)
    return pixels.clip(0, 255).astype(np.uint8)


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(
            cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if frame.ndim == 2 else cv2.COLOR_RGB2BGR)
        )
    writer.release()
    return path
