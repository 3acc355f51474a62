"""The default recipe when the imaging changes, on synthetic micrographs.

A renderer draws each texture at any size, magnification and angle, so test images are new samples
and not resampled copies. Usage: robustness.py [imaging] [brightness] [spots]
"""

import numpy as np
from measuring import THREAD_COUNT, print_table, run_benchmarks
from scipy import fft
from scipy.ndimage import gaussian_filter

import orderless

SIDE = 128
TRAIN_COUNT = 25
TEST_COUNT = 15
HIGH_PROBABILITY = 0.9


def render_texture(name, rng, side=SIDE, magnification=1.0, degrees=0.0):
    """Return grey pixels from 0 to 1. Three of the textures are horizontal at `degrees` 0."""
    scale = magnification * rng.uniform(0.85, 1.15)
    angle = np.radians(degrees + rng.normal(0, 4))
    y = fft.fftfreq(side)[:, None]
    x = fft.rfftfreq(side)
    along = 2 * np.pi * scale * (np.cos(angle) * x + np.sin(angle) * y)
    across = 2 * np.pi * scale * (np.cos(angle) * y - np.sin(angle) * x)

    def make_noise(length, width=None):
        response = np.exp(-((length * along) ** 2 + ((width or length) * across) ** 2) / 2)
        field = fft.irfft2(fft.rfft2(rng.normal(size=(side, side))) * response)
        return field / field.std()

    def make_blobs(length, width, threshold):
        return np.clip(2 * (make_noise(length, width) - threshold), 0, 1)

    generators = {
        "crazing": lambda: -1.5 * np.exp(-np.square(3 * make_noise(4, 2.5))),
        "grains": lambda: -1.5 * np.exp(-np.square(4 * make_noise(5))),
        "inclusions": lambda: -3 * make_blobs(7, 2, 1.3),
        "patches": lambda: -2 * make_blobs(5, 5, 0.6),
        "pits": lambda: -3 * make_blobs(2, 2, 1.4),
        "scratches": lambda: 3 * make_blobs(20, 1.3, 1.3),
    }
    field = rng.uniform(0.6, 1.2) * generators[name]() + 0.3 * make_noise(1) + 0.3 * make_noise(16)
    return rng.uniform(0.7, 1.1) * (0.55 + 0.08 * field) + rng.normal(0, 0.006, (side, side))


TEXTURE_NAMES = ("crazing", "grains", "inclusions", "patches", "pits", "scratches")


def make_dataset(count, seed, blur=0.0, **imaging):
    rng = np.random.default_rng(seed)
    labels = np.repeat(TEXTURE_NAMES, count)
    images = [gaussian_filter(render_texture(label, rng, **imaging), blur) for label in labels]
    return images, labels


def format_results(model, images, labels):
    """Return the percentages that are right, wrong at a high probability, and flagged as novel."""
    predictions = list(model.predict_each(images))
    is_right = np.array([item.label for item in predictions]) == labels
    is_confident = np.array([item.probability > HIGH_PROBABILITY for item in predictions])
    is_novel = np.array([item.novel for item in predictions])
    return [f"{100 * flags.mean():.1f}" for flags in (is_right, ~is_right & is_confident, is_novel)]


def measure_imaging_changes():
    model = orderless.recipe().fit(*make_dataset(TRAIN_COUNT, seed=0))
    changes = {
        "none": {},
        "rotated by 90°": {"degrees": 90},
        "rotated by 45°": {"degrees": 45},
        "half the magnification": {"magnification": 0.5},
        "twice the magnification": {"magnification": 2},
        "blurred by 1.5 pixels": {"blur": 1.5},
        "a field 3 times as wide": {"side": 3 * SIDE},
        "the same field, 3 times as fine": {"side": 3 * SIDE, "magnification": 3},
    }
    rows = (
        (name, *format_results(model, *make_dataset(TEST_COUNT, seed=1, **imaging)))
        for name, imaging in changes.items()
    )
    header = "change", "right", "wrong at p > 0.9", "novel"
    print_table(f"Channels {model.encoder_.channel_weights_}", header, rows)


def compare_settings(title, setting, make_image, count):
    """Print the accuracy on two classes with `setting` off, and by default."""

    def make_images(seed):
        rng = np.random.default_rng(seed)
        labels = np.arange(2 * count) % 2
        return [make_image(label, rng) for label in labels], labels

    train_set = make_images(seed=0)
    test_set = make_images(seed=1)
    rows = (
        (
            value,
            f"{100 * orderless.recipe(**{setting: value}).fit(*train_set).score(*test_set):.1f}",
        )
        for value in (False, "auto")
    )
    print_table(title, (setting, "right"), rows)


def measure_brightness():
    def make_image(label, rng):
        return (render_texture("grains", rng) * (900 if label else 400)).astype(np.uint16)

    compare_settings("Weak and strong staining, 16-bit", "brightness", make_image, TRAIN_COUNT)


def measure_spots():
    def make_image(label, rng):
        pixels = render_texture("grains", rng, side=1024)
        for y, x in rng.integers(1021, size=(label * rng.integers(2, 6), 2)):
            pixels[y : y + 3, x : x + 3] += 0.25
        return (255 * pixels.clip(0, 1)).astype(np.uint8)

    compare_settings("2 to 5 spots of 3 pixels in 1024 × 1024", "spots", make_image, TEST_COUNT)


if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(
            {
                "imaging": measure_imaging_changes,
                "brightness": measure_brightness,
                "spots": measure_spots,
            }
        )
