# /// script
# requires-python = ">=3.15"
# dependencies = ["imagehash>=4.3.2"]
# ///
"""Prints the pairs of a directory whose pHash differs in at most 10 of 64 bits, as JSON."""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image

MAX_DISTANCE = 10
"""The default of imagededup. ImageHash has none."""


def compute_hash(path):
    return int(str(imagehash.phash(Image.open(path))), 16)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    process_count = int(sys.argv[2])
    paths = sorted(map(str, directory.rglob("*.jpg")))
    if process_count == 1:
        hashes = np.array(list(map(compute_hash, paths)), np.uint64)
    else:
        with ProcessPoolExecutor(process_count) as executor:
            hashes = np.array(list(executor.map(compute_hash, paths, chunksize=64)), np.uint64)
    for index, path in enumerate(paths):
        distances = np.bitwise_count(hashes[:index] ^ hashes[index])
        for other_index in np.flatnonzero(distances <= MAX_DISTANCE):
            print(json.dumps({"paths": [paths[other_index], path]}))
