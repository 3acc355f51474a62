"""Measure co-occurrence groups and the codec, and plot the manual's figures.

Usage: groups.py [NAME...]
"""

import io
import sys
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from measuring import (
    DATA_DIRECTORY,
    REPOSITORY_ROOT,
    THREAD_COUNT,
    find_mnist_images,
    measure_median_seconds,
    measure_process,
    print_table,
    run_benchmarks,
)
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from sklearn.svm import SVC
from workers import measure_call
lazy from matplotlib.colors import hsv_to_rgb
lazy from matplotlib.figure import Figure

import orderless

FIGURE_DIRECTORY = REPOSITORY_ROOT / "docs" / "pictures"
GROUP_SIZES = 4, 8, 16, 32, 64, 256, 1024, 4096, 16384
TARGET_PSNRS = 30, 32, 34, 38
JPEG_2000_OPTIONS = {"irreversible": True, "no_jp2": True, "quality_mode": "dB", "comment": " "}
LARGE_MAPS_SCRIPT = """
import groups, measuring, orderless
maps = groups.compute_face_maps("train", side=512)
seconds, _ = measuring.measure_call(orderless.CooccurrenceGroups(group_size=16).fit, maps)
print(seconds)
"""


@cache
def load_faces(subset):
    paths = orderless.find_images(DATA_DIRECTORY / "faces" / subset)
    return [np.asarray(Image.open(path).convert("L")) for path in paths]


def crop_faces(subset, side=128):
    return [Image.fromarray(face[20:182]).resize((side, side)) for face in load_faces(subset)]


@cache
def compute_face_maps(subset, side=128):
    encoder = orderless.SignificanceMaps(threshold=20 / 255, offset=128 / 255)
    return encoder.fit_transform(crop_faces(subset, side))


@cache
def compute_digit_maps(subset, count, seed):
    """Return the significance maps of `count` randomised MNIST digits, and their labels."""
    images, labels = orderless.read_dataset(find_mnist_images(subset))
    noisy_images = orderless.random_digits(images[:count], random_state=seed)
    encoder = orderless.SignificanceMaps(wavelet=None, threshold=0.4)
    return encoder.fit_transform(noisy_images), np.array(labels[:count])


def flatten_maps(maps, sigma=0):
    """Return one vector for each map, after a Gaussian blur of `sigma` pixels."""
    return gaussian_filter(maps.astype(np.float32), (0, sigma, sigma)).reshape(len(maps), -1)


class PixelClassifier:
    """A baseline on blurred maps. `augment` adds one-pixel shifts, as `GroupClassifier` does."""

    def __init__(self, classifier, sigma=0, augment=False):
        self.classifier = classifier
        self.sigma = sigma
        self.shifts = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)] if augment else [(0, 0)]

    def compute_shifted_vectors(self, maps):
        shifted_maps = (np.roll(maps, shift, axis=(1, 2)) for shift in self.shifts)
        return [flatten_maps(shifted, self.sigma) for shifted in shifted_maps]

    def fit(self, maps, labels):
        vectors = np.vstack(self.compute_shifted_vectors(maps))
        self.classifier.fit(vectors, np.tile(labels, len(self.shifts)))
        return self

    def predict(self, maps):
        shifted_vectors = self.compute_shifted_vectors(maps)
        if len(self.shifts) == 1:
            return self.classifier.predict(shifted_vectors[0])
        scores = sum(map(self.classifier.decision_function, shifted_vectors))
        return self.classifier.classes_[scores.argmax(axis=1)]


def compare_digit_classifiers():
    models = {
        "paper's form, likelihood": orderless.GroupClassifier(rule="map", form="paper"),
        "paper's form, SVM on 560 likelihoods": orderless.GroupClassifier(form="paper"),
        "full form, likelihood": orderless.GroupClassifier(rule="map"),
        "full form, SVM (the default)": orderless.GroupClassifier(),
        "polynomial `SVC` on the maps": PixelClassifier(SVC(C=10, kernel="poly")),
        "Gaussian `SVC` on maps blurred with σ = 1.2": PixelClassifier(SVC(C=10), sigma=1.2),
        "our SVM and moves on those, without groups": PixelClassifier(
            orderless.LeastSquaresSVM(), sigma=1.2, augment=True
        ),
    }

    def generate_rows():
        for name, model in models.items():
            error_rates = []
            durations = []
            for seed in 0, 2, 4:
                test_maps, y_true = compute_digit_maps("t10k", count=10_000, seed=seed + 1)
                train_maps, train_labels = compute_digit_maps("train", count=4000, seed=seed)
                fit_seconds, _ = measure_call(model.fit, train_maps, train_labels)
                predict_seconds, y_pred = measure_call(model.predict, test_maps)
                error_rates.append(100 * np.mean(y_pred != y_true))
                durations.append((fit_seconds, predict_seconds))
            error_cell = f"{np.mean(error_rates):.1f} ± {np.std(error_rates, ddof=1):.1f}"
            yield name, error_cell, *(f"{seconds:.1f} s" for seconds in np.median(durations, 0))

    print_table("Random digits", ["classifier", "error, %", "training", "testing"], generate_rows())


def compute_bit_rate(**settings):
    """Return the bits per pixel of the test maps under `CooccurrenceGroups(**settings)`."""
    model = orderless.CooccurrenceGroups(**settings).fit(compute_face_maps("train"))
    return -model.score(compute_face_maps("test")) / np.log(2) / 128**2


def compute_bernoulli_bit_rate(*, blur):
    """Return the bits per pixel with one probability per coefficient, tuned on training maps."""

    def compute_cross_entropy(train_maps, test_maps, smoothing, sigma):
        frequencies = (train_maps.sum(axis=0) + smoothing) / (len(train_maps) + 2 * smoothing)
        probabilities = gaussian_filter(frequencies, sigma)
        return -np.log2(np.where(test_maps, probabilities, 1 - probabilities)).mean()

    maps = compute_face_maps("train")
    sigmas = (0.3, 0.4, 0.5, 0.6, 0.8) if blur else (0,)
    grid = [(smoothing, sigma) for smoothing in (0.02, 0.05, 0.1, 0.2, 0.5) for sigma in sigmas]
    best = min(grid, key=lambda candidate: compute_cross_entropy(maps[34:], maps[:34], *candidate))
    return compute_cross_entropy(maps, compute_face_maps("test"), *best)


@cache
def compute_bit_rate_curves():
    """Return the bit rates by group size, for square groups and for learned groups."""
    square_rates = {
        side**2: compute_bit_rate(partition=orderless.square_groups((128, 128), side))
        for side in range(2, 129)
        if side**2 in GROUP_SIZES
    }
    learned_rates = {size: compute_bit_rate(group_size=size) for size in GROUP_SIZES}
    return square_rates, learned_rates


def compare_bit_rates():
    square_rates, learned_rates = compute_bit_rate_curves()
    paper_rates = {size: compute_bit_rate(group_size=size, neighbours=0) for size in GROUP_SIZES}
    curves = {"squares": square_rates, "learned": learned_rates, "`neighbours=0`": paper_rates}
    rows = (
        [name, *(f"{rates[size]:.4f}" if size in rates else "" for size in GROUP_SIZES)]
        for name, rates in curves.items()
    )
    print_table("Face maps, bits a pixel", ["group size", *map(str, GROUP_SIZES)], rows)
    model = orderless.CooccurrenceGroups(group_size="auto").fit(compute_face_maps("train"))
    print("chosen on training maps:", model.group_size_)
    print(f"R0 {orderless.bits_without_model(compute_face_maps('test')).mean() / 128**2:.4f}")
    print(f"a probability a coefficient {compute_bernoulli_bit_rate(blur=False):.4f}")
    print(f"the same, blurred {compute_bernoulli_bit_rate(blur=True):.4f}")


def encode_jpeg_2000(image, quality):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG2000", quality_layers=[quality], **JPEG_2000_OPTIONS)
    return buffer.getvalue()


def decode_jpeg_2000(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def find_smallest_jpeg_2000(image, min_psnr):
    """Return the smallest file that reaches `min_psnr`, and its approximate quality setting."""
    qualities = np.arange(min_psnr - 1, min_psnr + 2, 0.02)
    candidates = ((encode_jpeg_2000(image, quality), quality) for quality in qualities)
    valid_candidates = (
        (data, quality)
        for data, quality in candidates
        if orderless.psnr(image, decode_jpeg_2000(data)) >= min_psnr
    )
    return min(valid_candidates, key=lambda candidate: len(candidate[0]))


def generate_file_size_rows(faces, jpeg_results):
    jpeg_files = [[data for data, _ in results] for results in jpeg_results]
    yield "JPEG 2000", *(round(np.mean([len(data) for data in files])) for files in jpeg_files)
    header_sizes = [[data.index(b"\xff\x93") + 4 for data in files] for files in jpeg_files]
    yield "of which headers", *(round(np.mean(sizes)) for sizes in header_sizes)
    for contexts in (
        ("groups", "position", "neighbours"),
        ("position", "neighbours"),
        ("groups", "neighbours"),
        ("neighbours",),
        ("groups",),
        (),
    ):
        codec = orderless.ImageCodec(contexts=contexts).fit(load_faces("train"))
        sizes = [[len(codec.compress(face, psnr=psnr)) for face in faces] for psnr in TARGET_PSNRS]
        yield ", ".join(contexts) or "no context", *np.mean(sizes, axis=1).round().astype(int)


def read_quantisation_step(data):
    """Decode byte 6 of a compressed image: a 4-bit exponent and a 4-bit mantissa."""
    exponent, mantissa = divmod(data[6], 16)
    return ((16 + mantissa) << exponent) / 256


def map_to_list(function, *iterables):
    return list(map(function, *iterables, strict=True))


def generate_codec_time_rows(codec, faces, jpeg_results):
    for psnr, results in zip(TARGET_PSNRS, jpeg_results, strict=True):
        jpeg_files, jpeg_qualities = zip(*results, strict=True)
        compressed_files = [codec.compress(face, psnr=psnr) for face in faces]
        steps = [read_quantisation_step(data) for data in compressed_files]
        durations = measure_median_seconds(
            partial(map_to_list, encode_jpeg_2000, faces, jpeg_qualities),
            partial(map_to_list, lambda face, step: codec.compress(face, step=step), faces, steps),
            partial(map_to_list, partial(codec.compress, psnr=psnr), faces),
            partial(map_to_list, decode_jpeg_2000, jpeg_files),
            partial(map_to_list, codec.decompress, compressed_files),
            repeat_count=21,
        )
        yield f"{psnr} dB", *(f"{1000 * seconds / len(faces):.2f} ms" for seconds in durations)


def compare_codec_with_jpeg_2000():
    faces = load_faces("test")
    jpeg_results = [
        [find_smallest_jpeg_2000(face, psnr) for face in faces] for psnr in TARGET_PSNRS
    ]
    size_header = "codec", *(f"{psnr} dB" for psnr in TARGET_PSNRS)
    print_table("Bytes a face", size_header, generate_file_size_rows(faces, jpeg_results))
    seconds, codec = measure_call(orderless.ImageCodec().fit, load_faces("train"))
    print(f"\ntraining: {seconds:.1f} s")
    operations = "JPEG 2000 writes", "at a step", "to a PSNR", "JPEG 2000 reads", "decompress"
    rows = generate_codec_time_rows(codec, faces, jpeg_results)
    print_table("One face, one thread", ["quality", *operations], rows)


def fit_hungarian_groups(maps, group_size, max_iter):
    """Run the paper's descent in plain NumPy and SciPy, with a uniform prior."""
    vectors = flatten_maps(maps)
    slot_groups = np.arange(maps[0].size) // group_size
    groups = np.random.default_rng(0).permutation(slot_groups)
    for _ in range(max_iter):
        counts = vectors @ np.eye(slot_groups.max() + 1, dtype=np.float32)[groups]
        probabilities = counts.clip(0.02, group_size - 0.02) / group_size
        scores = vectors.T @ np.log(probabilities / (1 - probabilities))
        _, slot_indices = linear_sum_assignment(scores[:, slot_groups], maximize=True)
        previous_groups = groups
        groups = slot_groups[slot_indices]
        if (previous_groups == groups).all():
            break
    return groups


def compare_group_learning_speed():
    digit_maps, labels = compute_digit_maps("train", count=4000, seed=0)
    maps_by_class = [digit_maps[labels == label] for label in np.unique(labels)]
    peer_seconds, seconds = measure_median_seconds(
        lambda: [fit_hungarian_groups(maps, group_size=14, max_iter=30) for maps in maps_by_class],
        lambda: orderless.GroupClassifier(rule="map", form="paper").fit(digit_maps, labels),
        repeat_count=3,
    )
    rows = [("ten digit models", f"{peer_seconds:.2f} s", f"{seconds:.2f} s", "")]

    face_maps = compute_face_maps("train")
    model = orderless.CooccurrenceGroups(group_size=16)
    (seconds,) = measure_median_seconds(partial(model.fit, face_maps))
    peer_seconds, _ = measure_call(fit_hungarian_groups, face_maps, group_size=16, max_iter=1)
    peer_cell = f"{peer_seconds:.0f} s for one round"
    rows.append(("170 maps of 128×128", peer_cell, f"{seconds:.2f} s", ""))

    measurement = measure_process(
        sys.executable, "-c", LARGE_MAPS_SCRIPT, PYTHONPATH=Path(__file__).parent
    )
    seconds = float(measurement.output)
    rows.append(("170 of 512×512", "", f"{seconds:.1f} s", f"{measurement.megabytes:.0f} MB"))
    print_table("Learning groups", ["job", "Hungarian method", "orderless", "memory"], rows)


def render_groups(groups, maps):
    """Return an RGB image with a hue per group, whose value increases with its density."""
    hues = np.random.default_rng(0).random(groups.max() + 1)[groups]
    group_sizes = np.bincount(groups.ravel())
    densities = np.bincount(groups.ravel(), weights=maps.mean(axis=0).ravel()) / group_sizes
    density_range = np.quantile(densities[groups], 0.9) - densities.min()
    values = (densities[groups] - densities.min()) / density_range
    return hsv_to_rgb(np.dstack([hues, np.full_like(hues, 0.8), values.clip(0, 1) ** 0.8]))


def save_image_grid(file_name, rows, titles):
    figure = Figure((1.7 * len(rows[0]), 1.8 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), subplot_kw={"xticks": [], "yticks": []})
    for axes, image in zip(grid.flat, chain.from_iterable(rows), strict=True):
        axes.imshow(image, cmap="gray", interpolation="nearest")
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    figure.savefig(FIGURE_DIRECTORY / file_name, dpi=90)


def plot_face_groups():
    maps = compute_face_maps("train")
    face = crop_faces("train")[0]
    magnitudes = abs(orderless.SignificanceMaps(offset=128 / 255).fit([face]).coefficients(face))
    group_image = render_groups(orderless.CooccurrenceGroups(group_size=16).fit(maps).groups_, maps)
    subbands = np.s_[32:64, :32], np.s_[:32, 32:64], np.s_[32:64, 32:64]
    rows = [[magnitudes[band].clip(0, 0.2), maps[0][band], group_image[band]] for band in subbands]
    save_image_grid("face-groups.png", rows, ["coefficients", "map", "groups of 16"])


def plot_bit_rates():
    figure = Figure((5.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="log₂ of the group size", ylabel="bits a pixel, held out")
    curves = compute_bit_rate_curves()
    for rates, style, name in zip(curves, ("o-", "o--"), ("square", "learned"), strict=True):
        axes.plot(np.log2(list(rates)), list(rates.values()), style, label=f"{name} groups")
    baseline_rate = compute_bernoulli_bit_rate(blur=False)
    axes.axhline(baseline_rate, color="grey", linestyle=":", label="a probability a coefficient")
    axes.legend()
    figure.savefig(FIGURE_DIRECTORY / "bit-rate.png", dpi=100)


def plot_digit_groups():
    all_images, _ = orderless.read_dataset(find_mnist_images("train"))
    images = np.array(all_images[:4000])
    maps, labels = compute_digit_maps("train", count=4000, seed=0)
    rows = []
    for label in "238":
        median_image = np.median(images[labels == label], axis=0) / 255
        noisy_image = orderless.random_digits([median_image], random_state=int(label))[0]
        class_maps = maps[labels == label]
        model = orderless.CooccurrenceGroups(group_size=14).fit(class_maps)
        group_image = render_groups(model.groups_, class_maps)
        rows.append([median_image, noisy_image, abs(noisy_image) > 0.4, group_image])
    titles = ["median digit", "random digit", "map", "groups of 14"]
    save_image_grid("digit-groups.png", rows, titles)


def plot_figures():
    plot_face_groups()
    plot_bit_rates()
    plot_digit_groups()


BENCHMARKS = {
    "digits": compare_digit_classifiers,
    "maps": compare_bit_rates,
    "codec": compare_codec_with_jpeg_2000,
    "speed": compare_group_learning_speed,
    "pictures": plot_figures,
}

if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
