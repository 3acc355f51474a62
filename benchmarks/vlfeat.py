"""ctypes bindings to VLFeat's dense SIFT, tree, Fisher vector and VLAD (Debian's libvlfeat1)."""

import ctypes
import ctypes.util
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_void_p

import numpy as np

_TYPE_FLOAT = 1
_FISHER_FLAG_IMPROVED = 3
_VLAD_FLAGS_SQUARE_ROOT_AND_NORMALIZE_COMPONENTS = 3
_IKM_LLOYD = 0  # Elkan's method is slower at a branching factor of 10.


def _load_library():
    name = ctypes.util.find_library("vl")
    if name is None:
        raise SystemExit("VLFeat is missing: apt-get install libvlfeat1")
    return ctypes.CDLL(name)


def _as_float32_arrays(*arrays):
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def _get_pointer(array):
    return c_void_p(array.ctypes.data)


class _DenseSIFTFilter(ctypes.Structure):
    """The leading fields of `VlDsiftFilter`, whose accessors are inline and not exported."""

    _fields_ = (
        ("size_steps_bounds_geometry", c_int * 13),
        ("use_flat_window", c_int),
        ("window_size", c_double),
        ("n_frames", c_int),
        ("descriptor_size", c_int),
        ("frames", POINTER(c_double)),
        ("descriptors", POINTER(c_float)),
    )


class DenseSIFT:
    """Flat-window dense SIFT, VLFeat's fastest mode. Buffers are reused for equal image shapes."""

    def __init__(self, patch_size, step):
        self.library = _load_library()
        self.library.vl_dsift_new_basic.restype = POINTER(_DenseSIFTFilter)
        self.library.vl_dsift_process.argtypes = (POINTER(_DenseSIFTFilter), c_void_p)
        self.bin_size = patch_size // 4
        self.step = step
        self.image_shape = None
        self.filter = None

    def extract(self, image):
        """Return patch centres (x, y) and descriptors, as views that the next call overwrites."""
        image = np.ascontiguousarray(image, np.float32)
        if image.shape != self.image_shape:
            if self.filter:
                self.library.vl_dsift_delete(self.filter)
            self.image_shape = image.shape
            height, width = image.shape
            self.filter = self.library.vl_dsift_new_basic(width, height, self.step, self.bin_size)
            self.filter.contents.use_flat_window = 1
        self.library.vl_dsift_process(self.filter, image.ctypes.data)
        state = self.filter.contents
        frames = np.ctypeslib.as_array(state.frames, (state.n_frames, 4))
        descriptors = np.ctypeslib.as_array(state.descriptors, (state.n_frames, 128))
        return frames[:, :2], descriptors


class Tree:
    """Integer hierarchical k-means. VLFeat trains it on one thread."""

    def __init__(self, points, branching, depth, max_steps):
        self.library = _load_library()
        self.branching = branching
        self.depth = depth
        self.library.vl_hikm_new.restype = c_void_p
        self.handle = c_void_p(self.library.vl_hikm_new(_IKM_LLOYD))
        self.library.vl_hikm_set_max_niters(self.handle, max_steps)
        self.library.vl_hikm_init(self.handle, *map(c_size_t, (points.shape[1], branching, depth)))
        self.library.vl_hikm_train(self.handle, _get_pointer(points), c_size_t(len(points)))

    def assign_leaves(self, points, thread_count):
        """Return the leaf index of each point, computed on `thread_count` threads."""

        def assign_chunk(chunk):
            paths = np.zeros((len(chunk), self.depth), np.uint32)
            self.library.vl_hikm_push(
                self.handle, _get_pointer(paths), _get_pointer(chunk), c_size_t(len(chunk))
            )
            return paths @ self.branching ** np.arange(self.depth)

        with ThreadPoolExecutor(thread_count) as pool:
            chunks = np.array_split(points, thread_count)
            return np.concatenate(list(pool.map(assign_chunk, chunks)))


def compute_fisher_vector(points, mixture):
    """Return the improved Fisher vector: all first-order values, then all second-order values."""
    points, means, variances, weights = _as_float32_arrays(
        points, mixture.words_, mixture.variances_, mixture.weights_
    )
    vector = np.zeros(2 * means.size, np.float32)
    n_words, dimension = means.shape
    _load_library().vl_fisher_encode(
        _get_pointer(vector),
        _TYPE_FLOAT,
        _get_pointer(means),
        c_size_t(dimension),
        c_size_t(n_words),
        _get_pointer(variances),
        _get_pointer(weights),
        _get_pointer(points),
        c_size_t(len(points)),
        _FISHER_FLAG_IMPROVED,
    )
    return vector


def compute_vlad_vector(points, words):
    """Return the VLAD vector, with signed square roots and normalisation of each word."""
    # VLFeat requires the caller to compute the assignments.
    nearest_words = (np.square(words).sum(axis=1) / 2 - points @ words.T).argmin(axis=1)
    assignments = np.eye(len(words))[nearest_words]
    points, words, assignments = _as_float32_arrays(points, words, assignments)
    vector = np.zeros(words.size, np.float32)
    n_words, dimension = words.shape
    _load_library().vl_vlad_encode(
        _get_pointer(vector),
        _TYPE_FLOAT,
        _get_pointer(words),
        c_size_t(dimension),
        c_size_t(n_words),
        _get_pointer(points),
        c_size_t(len(points)),
        _get_pointer(assignments),
        _VLAD_FLAGS_SQUARE_ROOT_AND_NORMALIZE_COMPONENTS,
    )
    return vector
