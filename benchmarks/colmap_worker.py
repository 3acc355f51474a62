# /// script
# requires-python = "==3.14.*"
# dependencies = ["numpy", "pycolmap>=4.2.1"]
# ///
"""COLMAP's vocabulary tree, matcher and mappers, through pycolmap, which needs Python 3.14.

`colmap.py` calls these functions through `workers.py`. For retrieval, an image is a pair of
keypoints (n, 4) and RootSIFT descriptors (n, 128). Times exclude start-up, data transfer and
conversion.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pycolmap
from workers import measure_call, serve_request


def quantise_descriptors(descriptors):
    """Return RootSIFT descriptors in COLMAP's 8-bit form."""
    quantised = np.rint(512 * descriptors).clip(0, 255).astype(np.uint8)
    return pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, quantised)


def learn_vocabulary(descriptors, n_words, thread_count):
    """Return the elapsed seconds and the empty index."""
    index = pycolmap.VisualIndex.create(128, 64)
    # The default of 3 rounds of 100 iterations would take many times as long.
    options = index.BuildOptions(
        num_visual_words=n_words, num_iterations=10, num_rounds=1, num_threads=thread_count
    )
    seconds, _ = measure_call(index.build, options, quantise_descriptors(descriptors).to_float())
    return seconds, index


def add_images(index, images, thread_count):
    """Add `images` with ids from 1, and return the elapsed seconds."""
    options = index.IndexOptions(num_threads=thread_count)
    converted_images = [
        (pycolmap.keypoints_from_matrix(keypoints), quantise_descriptors(descriptors).to_float())
        for keypoints, descriptors in images
    ]

    def add_converted_images():
        for image_id, image in enumerate(converted_images, 1):
            index.add(options, image_id, *image)
        index.prepare()

    return measure_call(add_converted_images)[0]


def run_queries(directory, index, images, queries, verify_count, thread_count):
    """Return the seconds per query, and each query's best index into `images`, or None.

    pycolmap gives retrieval results only through a pair generator.
    """
    index.write(directory / "tree.bin")
    options = pycolmap.VocabTreePairingOptions(
        vocab_tree_path=directory / "tree.bin",
        num_images=50,
        num_images_after_verification=verify_count,
        num_threads=thread_count,
    )
    with pycolmap.Database.open(directory / f"{verify_count}.db") as database:
        camera_id = database.write_camera(
            pycolmap.Camera.create_from_model_name(1, "PINHOLE", 1, 1, 1)
        )
        for image_id, (keypoints, descriptors) in enumerate(images + queries, 1):
            database.write_image(pycolmap.Image(name=str(image_id), camera_id=camera_id))
            database.write_keypoints(image_id, keypoints)
            database.write_descriptors(image_id, quantise_descriptors(descriptors))
        query_ids = range(len(images) + 1, len(images) + len(queries) + 1)
        generator = pycolmap.VocabTreePairGenerator(options, database, query_ids)
        seconds, pairs = measure_call(generator.all_pairs)
    best_indices = {}
    for query_id, match_id in pairs:
        # The generator also indexes the queries, which do not count as matches.
        if match_id not in query_ids:
            best_indices.setdefault(query_id, match_id - 1)
    return seconds / len(queries), [best_indices.get(query_id) for query_id in query_ids]


def measure_retrieval(sample, n_words, images, queries, verify_counts, thread_count):
    learning_seconds, index = learn_vocabulary(sample, n_words, thread_count)
    indexing_seconds = add_images(index, images, thread_count)
    with tempfile.TemporaryDirectory() as directory:
        query_results = {
            count: run_queries(Path(directory), index, images, queries, count, thread_count)
            for count in verify_counts
        }
    return learning_seconds, indexing_seconds, query_results


def match_listed_pairs(database_path, image_directory, pairs_path):
    """Extract features with one shared camera, and return the number of verified pairs."""
    pycolmap.extract_features(
        database_path, image_directory, camera_mode=pycolmap.CameraMode.SINGLE
    )
    pairing = pycolmap.ImportedPairingOptions(match_list_path=pairs_path)
    pycolmap.match_image_pairs(database_path, pairing_options=pairing)
    with pycolmap.Database.open(database_path) as database:
        _, inlier_counts = database.read_two_view_geometry_num_inliers()
    return sum(count > 0 for count in inlier_counts)


def match_exhaustively(database_path, image_directory, thread_count):
    """Extract and match with COLMAP's defaults, and return the wall and CPU seconds."""
    extraction_options = pycolmap.FeatureExtractionOptions(num_threads=thread_count)
    matching_options = pycolmap.FeatureMatchingOptions(num_threads=thread_count)

    def extract_and_match():
        pycolmap.extract_features(
            database_path, image_directory, extraction_options=extraction_options
        )
        pycolmap.match_exhaustive(database_path, matching_options=matching_options)

    cpu_start = time.process_time()
    seconds, _ = measure_call(extract_and_match)
    return seconds, time.process_time() - cpu_start


def map_database(database_path, image_directory, mapper, seed, options):
    """Map a copy of the database on one thread, and describe the largest model, if there is one."""
    pycolmap.set_random_seed(seed)
    cpu_start = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        models = getattr(pycolmap, f"{mapper}_mapping")(
            shutil.copy(database_path, directory),
            image_directory,
            directory,
            options={"num_threads": 1, "random_seed": seed, **options},
        )
    cpu_seconds = time.process_time() - cpu_start
    model = max(models.values(), key=lambda model: model.num_reg_images(), default=None)
    if model is None:
        return {}, 0, float("nan"), cpu_seconds
    images = [model.images[image_id] for image_id in model.reg_image_ids()]
    centres = {image.name: image.projection_center().tolist() for image in images}
    return centres, model.num_points3D(), model.compute_mean_reprojection_error(), cpu_seconds


if __name__ == "__main__":
    pycolmap.logging.minloglevel = 2
    serve_request(measure_retrieval, match_listed_pairs, match_exhaustively, map_database)
