"""Seeded images of several textures, with their class maps."""

from functools import cache

import numpy as np
from support import ANGLES, make_stripes

import orderless

TILE_SIZE = 64
CLASSES = sorted(ANGLES)
_BRIGHTNESS_OFFSETS = (-35, 0, 35)


def make_texture(class_index, seed, shape):
    stripes = make_stripes(CLASSES[class_index], seed, shape).astype(int)
    return (stripes // 3 + 90 + _BRIGHTNESS_OFFSETS[class_index]).astype(np.uint8)


def make_scene(seed, shape=(300, 410)):
    """Return a grey image with a slanted and a curved boundary, and each pixel's class index."""
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    shift = np.random.default_rng(seed).uniform(-0.05, 0.05)
    class_map = np.where(np.hypot(y - 1, x - 1) < 0.55 + shift, 2, x + 0.3 * y > 0.5 + shift)
    textures = [make_texture(index, seed, shape) for index in range(len(CLASSES))]
    return np.choose(class_map, textures), class_map.astype(np.uint8)


def make_scribbles(class_map, values=(1, 2, 3)):
    """Return an annotation with the classes' `values` on a few rows, and 0 elsewhere."""
    annotation = np.zeros_like(class_map)
    annotation[20::50] = np.take(values, class_map[20::50])
    return annotation


def make_tiles(size=TILE_SIZE, count=12):
    pairs = [(index, seed) for index in range(len(CLASSES)) for seed in range(count)]
    tiles = [make_texture(index, seed, (size, size)) for index, seed in pairs]
    return tiles, [CLASSES[index] for index, _ in pairs]


@cache
def train_tile_model(layout=0, size=TILE_SIZE, **settings):
    options = {
        "n_words": 4,
        "mirror": False,
        "rotation": False,
        "focus": 0,
        "detect_copies": False,
    } | settings
    return orderless.recipe(layout=layout, **options).fit(*make_tiles(size))
