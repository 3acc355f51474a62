"""Builds mosaics of labelled tiles, with their class maps and scribbles."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt


def read_tiles(paths, labels):
    """Return the RGB tiles of each class, in the order of the sorted labels."""
    labels = np.asarray(labels)
    tiles = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return [tiles[labels == label] for label in np.unique(labels)]


def make_mosaic(class_tiles, rng, *, shape, region_tiles=3, regions_per_side=4):
    """Return an image, each pixel's class index, and each pixel's region index.

    A region has one class, and the area of `region_tiles`² tiles. With `shape="squares"` it is
    whole tiles. With "polygons" it is a Voronoi cell, cut from a grid of tiles of its own. The
    image is cropped at a random offset, so that no border lies on a grid from its corner.
    """
    tile_size = class_tiles[0].shape[1]
    region_size = region_tiles * tile_size
    side = regions_per_side * region_size
    region_count = regions_per_side**2
    centres = np.indices((regions_per_side, regions_per_side)).reshape(2, -1).T + 0.5
    if shape == "polygons":
        centres += rng.uniform(-0.4, 0.4, centres.shape)
    y, x = np.ogrid[:side, :side]
    distances = [
        np.hypot(y + 0.5 - row, x + 0.5 - column, dtype=np.float32)
        for row, column in centres * region_size
    ]
    regions = np.argmin(distances, axis=0)
    classes = rng.permutation(np.resize(rng.permutation(len(class_tiles)), region_count))
    image = np.empty((side, side, 3), np.uint8)
    for region, class_index in enumerate(classes):
        rows, columns = np.nonzero(regions == region)
        y_shift, x_shift = rng.integers(tile_size, size=2) * (shape == "polygons")
        tile_rows, tile_y = np.divmod(rows + y_shift, tile_size)
        tile_columns, tile_x = np.divmod(columns + x_shift, tile_size)
        _, slots = np.unique(tile_rows * side + tile_columns, return_inverse=True)
        tiles = class_tiles[class_index]
        tile_indices = rng.permutation(len(tiles))[slots % len(tiles)]
        image[rows, columns] = tiles[tile_indices, tile_y, tile_x]
    top, left = rng.integers(tile_size // 8, tile_size - tile_size // 8, 2)
    regions = regions[top:, left:]
    return image[top:, left:].copy(), classes[regions].astype(np.uint8), regions


def draw_scribbles(class_map, regions, rng, *, width=5):
    """Return an annotation with one stroke in each region: its class index plus 1, and 0 elsewhere.

    A stroke joins three random points of the region's interior.
    """
    annotation = np.zeros(class_map.shape, np.uint8)
    for region in np.unique(regions):
        depths = distance_transform_edt(np.pad(regions == region, 1))[1:-1, 1:-1]
        points = rng.choice(np.argwhere(depths > depths.max() / 4), 3)
        canvas = Image.new("1", class_map.shape[::-1])
        ImageDraw.Draw(canvas).line([(int(x), int(y)) for y, x in points], fill=1, width=width)
        is_drawn = np.asarray(canvas) & (regions == region)
        annotation[is_drawn] = class_map[is_drawn] + 1
    return annotation
