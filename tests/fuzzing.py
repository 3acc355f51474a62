"""Runs orderless's file readers on mutated files, under memory and time limits. Linux only.

python tests/fuzzing.py CASE_COUNT [SEED]

A file must either work or raise an `OrderlessError` that names it. Every second case uses the
reader's variant, which for example repairs a checksum so that the parser is reached.
"""

import faulthandler
import gzip
import io
import resource
import shutil
import struct
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from views import make_textured_image

import orderless
from orderless.compression import container
from orderless.io.model_file import serialization
from orderless.io.model_file.header import CHECKSUM_LENGTH, read_model_header

TESTS_DIRECTORY = Path(__file__).parent
TIMEOUT_SECONDS = 10
MAX_EXTRA_MEMORY_BYTES = 2**30
TOKENS = (
    b"\0",
    b"\xff\xff\xff\x7f",
    b"\xff" * 8,
    b"-1",
    b"9" * 12,
    b"nan",
    b"\n",
    b" ",
    b"[",
    b"{}",
    b'"',
)
CODEC = orderless.load(TESTS_DIRECTORY / "compression" / "golden" / "codec.model")
INDEX_DIRECTORIES = (
    TESTS_DIRECTORY / "retrieval" / "golden",
    TESTS_DIRECTORY / "retrieval" / "golden-format-2" / "index",
)
QUERY_FEATURES = orderless.ImageIndex(INDEX_DIRECTORIES[0]).describe(make_textured_image(3))


def mutate_bytes(data, rng):
    """Return `data` after random truncations, deletions, insertions, overwrites and bit flips."""
    data = bytearray(data)
    for _ in range(rng.geometric(0.5)):
        # The exponent 4 concentrates mutations in the header.
        offset = int(len(data) * rng.random() ** rng.choice([1, 4]))
        token = TOKENS[rng.integers(len(TOKENS))]
        length = rng.geometric(0.05)
        match rng.integers(8):
            case 0:
                del data[offset:]
            case 1:
                del data[offset : offset + length]
            case 2:
                data[offset:offset] = token
            case 3:
                data[offset : offset + length] = rng.bytes(length)
            case 4 | 5:
                data[offset : offset + len(token)] = token
            case _ if offset < len(data):
                data[offset] ^= 1 << int(rng.integers(8))
    return bytes(data)


def read_mutated_model(directory, mutate, repair_checksum):
    data = mutate((TESTS_DIRECTORY / "golden" / "spm.model").read_bytes())
    if repair_checksum and (header := read_model_header(io.BytesIO(data))):
        start = header.checksum_offset
        checksum = serialization._compute_checksum(data, header).encode()
        data = data[:start] + checksum + data[start + CHECKSUM_LENGTH :]
    (directory / "file").write_bytes(data)
    orderless.load(directory / "file")


def read_mutated_compressed_image(directory, mutate, repair_checksum):
    data = mutate((TESTS_DIRECTORY / "compression" / "golden" / "middle.olc").read_bytes())
    if repair_checksum and len(data) >= container.HEADER_SIZE:
        data = container.pack_stream(
            CODEC.fingerprint_, data[container.HEADER_SIZE - 1], data[container.HEADER_SIZE :]
        )
    try:
        assert CODEC.decompress(data).shape == tuple(CODEC.image_shape_)
    except orderless.CompressedFileError as error:  # An error about bytes names no file.
        raise orderless.CompressedFileError(f"{directory}: {error}") from None


def read_mutated_indexes(directory, mutate, mutate_database):
    """Use an index of each format version, and raise the last error."""
    errors = []
    for version, source_directory in enumerate(INDEX_DIRECTORIES, 1):
        index_directory = shutil.copytree(source_directory, directory / str(version))
        for path in index_directory.glob("*.sqlite" if mutate_database else "*.arrays"):
            path.write_bytes(mutate(path.read_bytes()))
        try:
            run_index_operations(index_directory)
        except orderless.OrderlessError as error:
            if str(index_directory) not in str(error):
                raise
            errors.append(error)
    if errors:
        raise errors[-1]


def run_index_operations(directory):
    index = orderless.ImageIndex.open(directory)
    for match in index.search(QUERY_FEATURES, keep_unverified=True):
        match.figures()
        _ = match.path
    index.summary()
    _ = index.ids
    index.add([QUERY_FEATURES], ["new"])


def read_mutated_idx_dataset(directory, mutate, use_gzip):
    image_data = struct.pack(">4I", 0x803, 4, 3, 2) + bytes(range(24))
    label_data = struct.pack(">2I", 0x801, 4) + bytes([0, 1, 1, 0])
    path = directory / ("a-images-idx3-ubyte.gz" if use_gzip else "a-images-idx3-ubyte")
    path.write_bytes(mutate(gzip.compress(image_data) if use_gzip else image_data))
    (directory / "a-labels-idx1-ubyte").write_bytes(label_data)
    orderless.read_dataset(path)


def read_mutated_dbow_vocabulary(directory, mutate, _use_variant):
    node_lines = "0 0 1 2 0", "0 1 250 9 1.5", "1 1 3 4 0.5", "1 0 5 6 0", "4 1 7 8 2"
    path = directory / "voc.txt"
    path.write_bytes(mutate("\n".join(["2 3 0 0", *node_lines, ""]).encode()))
    tree = orderless.read_dbow_vocabulary(path)
    orderless.TreeCoder(tree).fit_transform(tree.words_)


READERS = {
    "model": read_mutated_model,
    "compressed": read_mutated_compressed_image,
    "index": read_mutated_indexes,
    "idx": read_mutated_idx_dataset,
    "dbow": read_mutated_dbow_vocabulary,
}


def limit_address_space():
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    limit = page_count * resource.getpagesize() + MAX_EXTRA_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def run_cases(case_count, first_seed=0):
    """Print the number of rejected files for each reader."""
    for reader in READERS.values():  # Unmutated, which also compiles the kernels.
        with tempfile.TemporaryDirectory() as directory:
            reader(Path(directory), bytes, True)
    limit_address_space()
    rejection_counts = Counter()
    for seed in range(first_seed, first_seed + case_count):
        for name, reader in READERS.items():
            mutate = partial(mutate_bytes, rng=np.random.default_rng(seed))
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            with tempfile.TemporaryDirectory() as directory:
                try:
                    reader(Path(directory), mutate, seed % 2 == 1)
                except Exception as error:
                    is_rejection = isinstance(error, orderless.OrderlessError)
                    if not (is_rejection and directory in str(error)):
                        error.add_note(f"{name}, seed {seed}")
                        raise
                    rejection_counts[name] += 1
    print(dict(rejection_counts))


if __name__ == "__main__":
    with orderless.using(threads=1):
        run_cases(*map(int, sys.argv[1:]))
