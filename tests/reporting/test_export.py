import csv
from pathlib import Path

import numpy as np
import pytest
from support import make_stripes, posix_only, run_python, write_image

import orderless
from orderless.reporting import partial_vectors
from orderless.reporting.export import format_csv_row, write_vectors

SIGKILL_SCRIPT = """
import os, signal, sys
from pathlib import Path
import orderless
from orderless.reporting.export import write_vectors
original_encode = orderless.ImageEncoder.encode
remaining_calls = iter(range(7))
def encode_until_limit(self, image):
    if next(remaining_calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return original_encode(self, image)
orderless.ImageEncoder.encode = encode_until_limit
encoder = orderless.load(sys.argv[1]).encoder_
with orderless.using(threads=1):
    write_vectors(encoder, orderless.find_images(sys.argv[2]), Path(sys.argv[3]))
"""

WRITE_FAULT_SCRIPT = """
import os, resource, signal, sys
from pathlib import Path
import orderless
from orderless.reporting.export import write_vectors
model = orderless.load(sys.argv[1])
paths = orderless.find_images(sys.argv[2])
output_directory = Path(sys.argv[3])
model.predict(paths)
os.chdir(output_directory)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
for fault in "full", "read-only":
    for path in sorted(Path().iterdir()):
        try:
            if path.suffix:
                write_vectors(model.encoder_, paths, path, replace=True)
            else:
                orderless.save(model, path, replace=True)
        except (OSError, orderless.OrderlessError) as error:
            print(fault, path.name in str(error))
    if fault == "full":
        output_directory.chmod(0o555)
        if os.getuid() == 0:  # Permissions do not apply to root.
            os.setuid(65534)
"""


def test_csv_row_escapes_only_formulas():
    plain_cells = ["007", "-1", "+", 'a,"b"', "two\nlines", "é"]
    line = format_csv_row([*plain_cells, "=1+1", "@x", "-2+3", -1e-7])
    assert next(csv.reader([line])) == [*plain_cells, "'=1+1", "'@x", "'-2+3", "-1e-07"]


def test_all_formats_contain_same_vectors_and_paths(model, photos, tmp_path):
    paths = orderless.find_images(photos)
    for suffix in "npz", "npy", "csv":
        write_vectors(model.encoder_, paths, tmp_path / f"v.{suffix}")
    table = np.loadtxt(tmp_path / "v.csv", str, delimiter=",", skiprows=1)
    with np.load(tmp_path / "v.npz") as archive:
        for vectors in archive["vectors"], np.load(tmp_path / "v.npy"), table[:, 1:].astype("f4"):
            np.testing.assert_array_equal(vectors, model.transform(paths))
        assert archive["paths"].tolist() == table[:, 0].tolist() == paths
    assert (tmp_path / "v.paths.csv").read_text().splitlines() == ["path", *paths]


@pytest.mark.parametrize("suffix", ["npz", "npy", "csv"])
def test_bad_image_leaves_no_output_file(suffix, model, photos, tmp_path):
    paths = ["missing.png", *orderless.find_images(photos)]
    with pytest.raises(orderless.BadImagesError):
        write_vectors(model.encoder_, paths, tmp_path / f"v.{suffix}")
    assert list(tmp_path.iterdir()) == [photos]


@posix_only
def test_write_vectors_reuses_unchanged_rows_after_sigkill(
    model_file, photos, tmp_path, caplog, monkeypatch
):
    output = tmp_path / "v.npy"
    paths = orderless.find_images(photos)
    run_python(SIGKILL_SCRIPT, model_file, photos, output, status=-9)
    partial_files = {path: path.read_bytes() for path in tmp_path.glob("v.npy*")}
    assert output not in partial_files
    caplog.set_level("INFO")

    def resume_encoding(encoder):
        """Restore the partial files, complete and verify the output, and return the log."""
        caplog.clear()
        for path, data in partial_files.items():
            path.write_bytes(data)
        write_vectors(encoder, paths, output)
        np.testing.assert_array_equal(np.load(output), encoder.transform(paths))
        assert not any(path.exists() for path in partial_files)
        return caplog.text

    encoder = orderless.load(model_file).encoder_
    monkeypatch.setattr(partial_vectors, "_MIN_RESUMABLE_ROWS", 3)
    with pytest.raises(orderless.BadImagesError):
        write_vectors(encoder, ["mistyped.png"], output)
    assert {path: path.read_bytes() for path in partial_files} == partial_files
    assert "after the 6 images" in resume_encoding(encoder)
    write_image(Path(paths[2]), make_stripes("down", 99))
    assert "after the 2 images" in resume_encoding(encoder)
    encoder.coder_.words_ = encoder.coder_.words_[::-1].copy()
    assert "Restarting" in resume_encoding(encoder)


@posix_only
def test_full_disk_or_read_only_directory_preserves_existing_files(model_file, photos, tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    for name in "model", "v.npy", "v.npz", "v.csv":
        (output_directory / name).write_text("old")
    process = run_python(WRITE_FAULT_SCRIPT, model_file, photos, output_directory)
    assert process.stdout == 4 * "full True\n" + 4 * "read-only True\n"
    assert [path.read_text() for path in output_directory.iterdir()] == 4 * ["old"]
