import json
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from support import run_cli, run_python, write_image
from views import make_camera, make_textured_image, render_forest_view

import orderless
from orderless.io.images.exif import PhotoMetadata, read_photo_metadata
from orderless.retrieval.matching import cameras
from orderless.retrieval.matching.collection import PackedFeatures
from orderless.retrieval.storage.checkpoint import open_checkpoint

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
from workers import call_worker

WORKER_PATH = Path(__file__).parents[3] / "benchmarks" / "colmap_worker.py"
PHASES = {
    "a b/0.jpg": 0.10,
    "a b/1.jpg": 0.12,
    "c/d/2 é.jpg": 0.14,
    "e <i>3.jpg": 0.16,
    "f.jpg": 0.18,
}
ORIENTATIONS = 1, 6, 1, 3, 8
COMMAND_WITH_MODULE_LIST = """
import atexit, sys
from orderless.cli import main
atexit.register(lambda: print(*sys.modules))
main()
"""
KILLED_RUN = """
import os, signal, sys, orderless
from orderless.retrieval.matching import collection
from orderless.retrieval.storage import checkpoint
checkpoint.COMMIT_INTERVAL_SECONDS = 0
collection.match_views = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
orderless.match_images(*sys.argv[1:])
"""


def make_exif(orientation=1, **tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Model: "Test"})
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: tags[name] for name in tags})
    return exif


def read_rows(path, table):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT * FROM {table}").fetchall()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for (name, phase), orientation in zip(PHASES.items(), ORIENTATIONS, strict=True):
        stored = np.rot90(render_forest_view(phase), {1: 0, 6: 1, 3: 2, 8: 3}[orientation])
        exif = make_exif(orientation, FocalLengthIn35mmFilm=35)
        write_image(root / name, stored, exif=exif, quality=95)
    return root


@pytest.fixture(scope="module")
def database(directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("output") / "database.db"
    orderless.match_images(directory, path)
    return path


@pytest.mark.parametrize("mapper", ["incremental", "global"])
def test_colmap_reconstructs_the_true_cameras(directory, database, mapper):
    if not shutil.which("uv"):
        pytest.skip("uv is required to create pycolmap's Python 3.14 environment")
    process = subprocess.run(
        ["uv", "sync", "--script", WORKER_PATH], capture_output=True, text=True
    )
    if process.returncode:
        pytest.skip(f"pycolmap's environment cannot be created: {process.stderr}")
    centres, point_count, error, _ = call_worker(
        ["uv", "run", "--quiet", "--script", WORKER_PATH],
        "map_database",
        database_path=database,
        image_directory=directory,
        mapper=mapper,
        seed=0,
        options={},
    )
    assert centres.keys() == PHASES.keys()
    assert point_count > 200
    assert error < 0.5
    actual = np.array([centres[name] for name in PHASES])
    expected = np.array([make_camera(phase, (240, 320))[2] for phase in PHASES.values()])
    actual_distances, expected_distances = (
        np.linalg.norm(points - points[0], axis=1) for points in (actual, expected)
    )
    np.testing.assert_allclose(
        actual_distances / actual_distances[-1],
        expected_distances / expected_distances[-1],
        atol=0.03,
    )


def test_database_has_stored_sizes_and_consistent_geometry(database):
    images = read_rows(database, "images")
    assert [row[1:] for row in images] == list(zip(PHASES, [1, 2, 1, 1, 2], strict=True))
    camera_rows = read_rows(database, "cameras")
    assert [row[2:4] + row[5:] for row in camera_rows] == [(320, 240, 1), (240, 320, 1)]
    np.testing.assert_allclose(np.frombuffer(camera_rows[1][4]), [323.6, 120, 160, 0], atol=0.1)
    keypoints = {
        row[0]: np.frombuffer(row[3], np.float32).reshape(row[1:3])
        for row in read_rows(database, "keypoints")
    }
    geometries = read_rows(database, "two_view_geometries")
    assert [row[:4] for row in geometries] == read_rows(database, "matches")
    assert 2 in {row[4] for row in geometries}
    for pair_id, count, _, data, _, fundamental, *_ in geometries:
        columns = np.frombuffer(data, np.uint32).reshape(count, 2).T
        first, second = (
            np.c_[keypoints[image_id][indices, :2], np.ones(count)]
            for image_id, indices in zip(divmod(pair_id, 2**31 - 1), columns, strict=True)
        )
        lines = first @ np.frombuffer(fundamental).reshape(3, 3).T
        assert (abs((lines * second).sum(axis=1)) / np.hypot(*lines[:, :2].T)).max() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_positions_map_to_stored_pixel_centres(orientation):
    stored = Image.fromarray(np.arange(15, dtype=np.uint8).reshape(3, 5))
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    camera = cameras.build_camera(upright.shape, PhotoMetadata(orientation))
    matrix = cameras.build_upright_to_stored_matrix(camera, orientation)
    for (y, x), value in np.ndenumerate(upright):
        assert (matrix @ [x, y, 1]).tolist() == [value % 5 + 0.5, value // 5 + 0.5, 1]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("auto", [0, 0, 1, 2, 3]),
        ("single", [0, 0, 0, 0, 1]),
        ("per_directory", [0, 1, 1, 1, 2]),
        ("per_image", [0, 1, 2, 3, 4]),
    ],
)
def test_camera_modes(mode, expected):
    metadata = [PhotoMetadata(camera=camera) for camera in [("A",), ("A",), (), (), ("A",)]]
    image_cameras = list(map(cameras.build_camera, [(3, 4)] * 4 + [(6, 8)], metadata, strict=True))
    names = "x/0", "y/1", "y/2", "y/3", "y/4"
    assert cameras.share_cameras(image_cameras, metadata, names, mode)[1] == expected


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_metadata_of_a_resized_photo(tmp_path, suffix):
    exif = make_exif(
        6, FocalLength=5.0, FocalPlaneXResolution=12700.0, ExifImageWidth=4000, ExifImageHeight=3000
    )
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (10, 30, 0), 3: "E", 4: (2, 0, 36)})
    path = write_image(tmp_path / f"a.{suffix}", np.zeros((30, 40), np.uint8), exif=exif.tobytes())
    photo = read_photo_metadata(path)
    assert (photo.orientation, photo.focal_ratio) == (6, pytest.approx(0.5))
    assert photo.position == pytest.approx((-10.5, 2.01))
    write_image(path, np.zeros((3, 4), np.uint8), exif=make_exif(FocalLengthIn35mmFilm=0).tobytes())
    assert read_photo_metadata(path).focal_ratio is None


@pytest.mark.parametrize("options", [{"bigtiff": True}, {"byteorder": ">"}])
def test_orientation_of_other_tiff_layouts(tmp_path, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.zeros((3, 4), np.uint8), extratags=[(274, "H", 1, 8)], **options)
    assert read_photo_metadata(path).orientation == 8


@pytest.mark.parametrize(
    "entries",
    [
        [(274, 3, 1, 6), (ExifTags.IFD.GPSInfo, 9, 1, 2**32 - 16)],  # A negative offset.
        [(274, 11, 1, int.from_bytes(struct.pack(">f", 6)))],  # A float.
    ],
)
def test_orientation_of_malformed_exif_is_that_of_the_decoder(tmp_path, entries):
    header = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries))
    exif = header + b"".join(struct.pack("<HHII", *entry) for entry in entries) + bytes(4)
    path = write_image(tmp_path / "a.jpg", np.zeros((30, 40), np.uint8), exif=exif)
    assert orderless.read_image(path).shape == (40, 30)
    assert read_photo_metadata(path).orientation == 6


def test_command_skips_unused_imports_and_writes_the_same_database(directory, database, tmp_path):
    output = tmp_path / "database.db"
    process = run_python(COMMAND_WITH_MODULE_LIST, "match", directory, "-o", output)
    modules = set(process.stdout.split())
    assert "sklearn.base" in modules
    assert not modules & {"narwhals", "scipy.sparse.linalg", "matplotlib", "rich"}
    assert output.read_bytes() == database.read_bytes()


def test_killed_run_resumes_and_extracts_only_changed_files(
    directory, database, tmp_path, monkeypatch
):
    copy = shutil.copytree(directory, tmp_path / "photos")
    output = tmp_path / "resumed.db"
    run_python(KILLED_RUN, copy, output, status=-signal.SIGKILL)
    assert not output.exists()
    (copy / "f.jpg").touch()
    extracted = []
    pack = PackedFeatures.from_features
    monkeypatch.setattr(PackedFeatures, "from_features", lambda f: extracted.append(f) or pack(f))
    with orderless.using(threads=1):
        orderless.match_images(copy, output)
    assert len(extracted) == 1
    assert output.read_bytes() == database.read_bytes()
    assert not Path(f"{output}.partial").exists()


def test_other_files_are_not_overwritten(directory, database, tmp_path):
    output = tmp_path / "colmap.db"
    with closing(sqlite3.connect(output)) as connection:
        connection.execute("CREATE TABLE cameras (id)")
    with pytest.raises(orderless.OrderlessError, match="not a COLMAP database that orderless"):
        orderless.match_images(directory, output)
    shutil.copy(database, output)
    Path(f"{output}.partial").write_text("notes")
    with pytest.raises(orderless.OrderlessError, match=r"partial exists already"):
        orderless.match_images(directory, output)
    Path(f"{output}-wal").write_text("stale")
    orderless.match_images([directory / "f.jpg"], output, replace=True)
    assert list(tmp_path.iterdir()) == [output]
    assert [row[1] for row in read_rows(output, "images")] == ["f.jpg"]


def test_invalid_setting_leaves_no_file(directory, tmp_path):
    with pytest.raises(orderless.SettingError, match="Did you mean 'max_features'"):
        orderless.match_images(directory, tmp_path / "database.db", max_feature=5)
    assert not list(tmp_path.iterdir())


def test_running_match_locks_its_checkpoint(directory, tmp_path):
    with (
        open_checkpoint(tmp_path / "database.db.partial"),
        pytest.raises(orderless.OrderlessError, match="another process is writing"),
    ):
        orderless.match_images(directory, tmp_path / "database.db")


def test_command_masks_reports_and_names_problem_files(tmp_path):
    root = tmp_path / "photos"
    write_image(root / "<i>a.png", render_forest_view(0.1))
    write_image(root / "b.png", render_forest_view(0.12), format="WEBP", lossless=True)
    write_image(root / "blank.png", np.zeros((240, 320), np.uint8))
    write_image(root / "other.png", make_textured_image(0, (240, 320)))
    (root / "broken.jpg").write_text("text")
    mask = write_image(tmp_path / "mask.png", np.uint8(np.indices((240, 320))[0] >= 120))
    output = tmp_path / "database.db"
    report = tmp_path / "report.html"
    command = "match", root, "-o", output, "--masks", mask
    assert "broken.jpg: not a JPEG" in run_cli(*command, status=1).stderr
    assert not output.exists()
    process = run_cli(*command, "--skip-bad", "--report", report)
    assert "b.png: COLMAP cannot read this file" in process.stderr
    assert "in 1 pairs of 4 images.\n2 images are connected." in process.stdout
    assert "blank.png\n  They have few features" in process.stdout
    assert "other.png\n  Add photos" in process.stdout
    _, count, _, data = read_rows(output, "keypoints")[0]
    assert np.frombuffer(data, np.float32).reshape(count, 4)[:, 1].min() > 119
    page = report.read_text()
    assert "<i>" not in page
    assert (page.count("<circle"), page.count("<line"), page.count("<img")) == (2, 1, 1)


def test_pairs_command_names_the_files_that_colmap_skips(tmp_path):
    write_image(tmp_path / "photos" / "a.webp", render_forest_view(0.1), lossless=True)
    write_image(tmp_path / "photos" / "b.png", render_forest_view(0.11))
    write_image(tmp_path / "elsewhere" / "c.png", render_forest_view(0.12))
    (tmp_path / "photos" / "link").symlink_to(tmp_path / "elsewhere")
    process = run_cli("pairs", tmp_path / "photos", "-o", tmp_path / "pairs.txt", "--json")
    assert json.loads(process.stdout)["unreadable"] == ["a.webp", "link/c.png"]
    assert "link: COLMAP's feature extractor skips" in process.stderr
