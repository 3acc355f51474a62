import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from views import make_textured_image

from orderless import QuickSIFT
from orderless.stages.features import blob_descriptors, blobs

PIXELS = np.float32(make_textured_image(1, (75, 101)) / 255)


def find_naive_blobs(layers, min_response):
    """Return (x, y, layer, response) for each refined extremum that is not a ridge."""
    differences = np.diff(layers, axis=0)
    is_maximum = differences == ndimage.maximum_filter(differences, size=3)
    is_minimum = differences == ndimage.minimum_filter(differences, size=3)
    is_extremum = is_maximum | is_minimum
    rows = []
    for s, y, x in np.argwhere(is_extremum[1:-1, 3:-3, 3:-3]) + np.array([1, 3, 3]):
        cube = differences[s - 1 : s + 2, y - 1 : y + 2, x - 1 : x + 2].astype(float)
        gradient = np.array([derivatives[1, 1, 1] for derivatives in np.gradient(cube)])
        hessian = np.diag([np.diff(np.moveaxis(cube, k, 2)[1, 1], n=2)[0] for k in range(3)])
        hessian[1, 2] = hessian[2, 1] = np.gradient(np.gradient(cube[1], axis=0), axis=1)[1, 1]
        offset = -np.linalg.solve(hessian, gradient)
        response = abs(cube[1, 1, 1] + gradient @ offset / 2)
        spatial_hessian = hessian[1:, 1:]
        is_ridge = np.trace(spatial_hessian) ** 2 >= 22.05 * np.linalg.det(spatial_hessian)
        if not is_ridge and abs(offset).max() < 1.5 and response > min_response:
            rows.append([x + offset[2], y + offset[1], s + offset[0], response])
    return rows


def test_find_blobs_matches_naive_implementation():
    layers = next(blobs.build_octaves(PIXELS))
    expected = find_naive_blobs(layers, min_response=0.01)
    actual = blobs.find_blobs(layers, min_response=0.01)
    assert len(actual) == len(expected) > 50
    assert cdist(expected, actual).min(axis=1).max() < 1e-3


def compute_naive_gradients(layers, frame, step):
    """Return the 256 gradients of the frame's grid, as complex numbers."""
    x, y, layer, angle = frame
    v, u = (np.indices((17, 17)) - 8) * step * blobs.BASE_SIGMA * 2 ** (layer / 3)
    points = x + 1j * y + (u + 1j * v) * np.exp(1j * angle)
    samples = ndimage.map_coordinates(
        layers[round(layer)], [points.imag, points.real], order=1, mode="nearest"
    )
    dx = np.diff(samples, axis=1)
    dy = np.diff(samples, axis=0)
    return (dx[1:] + dx[:-1] + 1j * (dy[:, 1:] + dy[:, :-1])).ravel()


@pytest.mark.parametrize("frame", [(40.3, 30.8, 1.3, 0.7), (4.5, 70.1, 2.6, 4.1)])
def test_descriptor_matches_naive_implementation(frame):
    layers = next(blobs.build_octaves(PIXELS))
    descriptors = np.empty((1, 128), np.float32)
    blob_descriptors.describe_frames(layers, np.float32([frame]), descriptors)
    gradients = compute_naive_gradients(layers, frame, blob_descriptors._DESCRIPTOR_STEP)[:, None]
    rotations = np.exp(-0.25j * np.pi * np.arange(8))
    bin_distances = abs(np.angle(gradients * rotations)) * 4 / np.pi
    cell_weights = np.kron(blob_descriptors._CELL_WEIGHTS, blob_descriptors._CELL_WEIGHTS)
    cells = cell_weights.T @ (abs(gradients) * (1 - bin_distances).clip(min=0))
    cells = cells.clip(max=0.2 * np.linalg.norm(cells)).ravel()
    np.testing.assert_allclose(descriptors[0] ** 2, cells / cells.sum(), atol=2e-4)


@pytest.mark.parametrize("angle", [0.02, 1.1, 3.3, 6.2])
def test_orientation_equals_gradient_angle_of_linear_image(angle):
    y, x = np.indices((60, 70))
    layers = np.float32([x * np.cos(angle) + y * np.sin(angle)] * 6)
    frames, _ = blob_descriptors.assign_orientations(layers, np.float32([[33, 28, 1.2, 1]]))
    assert frames[:, blob_descriptors.ANGLE].tolist() == [pytest.approx(angle, abs=0.02)]


def test_features_are_equivariant_to_gain_rotation_and_mirroring():
    pixels = make_textured_image(2, (129, 161))
    original = QuickSIFT().extract(pixels)
    np.testing.assert_allclose(np.linalg.norm(original.descriptors, axis=1), 1, rtol=1e-5)
    x, y = original.positions.T
    mirrored_cells = original.descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)]
    for image, descriptors, positions, angles in (
        (pixels * 7.0 + 3, original.descriptors, original.positions, original.angles),
        (np.rot90(pixels), original.descriptors, np.c_[y, 160 - x], original.angles - np.pi / 2),
        (
            pixels[:, ::-1],
            mirrored_cells.reshape(-1, 128),
            np.c_[160 - x, y],
            np.pi - original.angles,
        ),
    ):
        actual = QuickSIFT().extract(image)
        distances = cdist(descriptors, actual.descriptors)
        nearest = actual.take(distances.argmin(axis=1))
        has_same_descriptor = distances.min(axis=1) < 0.05
        has_same_position = np.linalg.norm(nearest.positions - positions, axis=1) < 0.1
        has_same_angle = np.cos(nearest.angles - angles) > 0.99
        assert (has_same_descriptor & has_same_position & has_same_angle).mean() > 0.9


@pytest.mark.parametrize("pixels", [np.zeros((90, 90)), np.eye(5), np.eye(1, 900), np.eye(22)])
def test_constant_or_small_image_has_no_features(pixels):
    assert QuickSIFT().extract(pixels).descriptors.shape == (0, 128)


def test_max_features_limits_feature_count():
    assert len(QuickSIFT(max_features=17).extract(PIXELS)) == 17


def test_octave_layers_match_scipy_gaussian_filter():
    octaves = list(blobs.build_octaves(PIXELS))
    assert [layers.shape for layers in octaves] == [(6, 75, 101), (6, 38, 51)]
    expected = PIXELS.astype(float)
    for octave, layers in enumerate(octaves):
        for s, sigma in enumerate(blobs._INCREMENTAL_SIGMAS):
            if s or not octave:
                expected = ndimage.gaussian_filter(expected, sigma, mode="mirror", truncate=3.5)
            np.testing.assert_allclose(layers[s], expected, atol=1e-6)
        expected = layers[3, ::2, ::2].astype(float)


def test_zoom_detects_small_blob_in_original_coordinates():
    y, x = np.indices((60, 83))
    image = np.exp(-((x - 50.3) ** 2 + (y - 21.6) ** 2) / 2) + (x + y) / 1000
    assert not len(QuickSIFT().extract(image))
    features = QuickSIFT(zoom=2).extract(image)
    assert features.image_shape == (60, 83)
    assert np.linalg.norm(features.positions - (50.3, 21.6), axis=1).min() < 0.2
