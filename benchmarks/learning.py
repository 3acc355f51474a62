"""Compare sparse coding, the tree and the linear SVM with peers. `speed.py` runs these."""

from functools import partial

import numpy as np
import spams
import vlfeat
from measuring import (
    SCENES_DIRECTORY,
    THREAD_COUNT,
    measure_median_seconds,
    print_table,
    sample_scene_descriptors,
)
from scipy.sparse import csr_array
from sklearn.svm import LinearSVC
from workers import measure_call

import orderless


def compute_lasso_objective(points, atoms, codes, alpha):
    """Return the mean over `points` of ‖point − code @ atoms‖² / 2 + alpha ‖code‖₁."""
    residuals = points - codes @ atoms.astype(float)
    penalty = alpha * abs(codes.data).sum(dtype=float)
    return (np.square(residuals).sum() / 2 + penalty) / len(points)


def solve_lasso_with_spams(points, atoms, alpha):
    return spams.lasso(points.T, D=atoms.T, lambda1=alpha, numThreads=THREAD_COUNT).T


def solve_lasso_with_orderless(points, atoms, alpha):
    return orderless.LassoCoder(atoms, alpha=alpha).fit_transform(points)


def compare_lasso_solvers():
    descriptors = sample_scene_descriptors(150_000)
    problems = (50_000, 1024, 0.15), (50_000, 256, 0.15), (10_000, 1024, 0.03)
    rows = []
    for point_count, atom_count, alpha in problems:
        dictionary = orderless.SparseDictionary(n_words=atom_count, alpha=alpha)
        atoms = dictionary.fit(descriptors[50_000:]).words_
        points = descriptors[:point_count]
        solvers = [
            partial(solver, points, atoms, alpha)
            for solver in (solve_lasso_with_spams, solve_lasso_with_orderless)
        ]
        spams_seconds, orderless_seconds = measure_median_seconds(*solvers, repeat_count=3)
        spams_objective, orderless_objective = (
            compute_lasso_objective(points, atoms, solver(), alpha) for solver in solvers
        )
        rows.append(
            (
                f"{point_count:,} × 128, {atom_count:,} atoms, alpha {alpha}",
                f"{spams_seconds:.2f} s",
                f"{orderless_seconds:.2f} s",
                f"{spams_seconds / orderless_seconds:.1f}×",
                f"{orderless_objective / spams_objective - 1:+.0e}",
            )
        )
    print_table("Lasso", ("problem", "SPAMS", "orderless", "ratio", "relative objective"), rows)


def compare_dictionary_learning():
    test_points, train_points = np.split(sample_scene_descriptors(220_000), [20_000])
    alpha = 0.15
    spams_options = {"K": 1024, "lambda1": alpha, "batchsize": 512, "iter": 200, "verbose": False}
    orderless.SparseDictionary(n_words=8).fit(train_points[:99])  # Warm-up: load the kernels.
    spams_seconds, spams_atoms = measure_call(
        lambda: spams.trainDL(train_points.T, numThreads=THREAD_COUNT, **spams_options).T
    )
    orderless_seconds, orderless_atoms = measure_call(
        lambda: orderless.SparseDictionary(n_words=1024).fit(train_points).words_
    )

    def evaluate_atoms(name, seconds, atoms):
        codes = solve_lasso_with_spams(test_points, atoms, alpha)
        objective = compute_lasso_objective(test_points, atoms, codes, alpha)
        return name, f"{seconds:.2f} s", f"{spams_seconds / seconds:.1f}×", f"{objective:.5f}"

    rows = [
        evaluate_atoms("SPAMS `trainDL`, 200 batches of 512", spams_seconds, spams_atoms),
        evaluate_atoms("`SparseDictionary`", orderless_seconds, orderless_atoms),
    ]
    header = "learner", "time", "ratio", "held-out objective"
    print_table("Dictionary of 1,024 atoms", header, rows)


def compute_quantisation_error(points, leaves):
    """Return the mean squared distance to the leaf's mean, not to VLFeat's integer centre."""
    membership = csr_array((np.ones(len(points)), (leaves, np.arange(len(points)))))
    leaf_sizes = membership.sum(axis=1).clip(1)
    explained_squares = np.square(membership @ points).sum(axis=1) / leaf_sizes
    total_squares = np.square(points, dtype=np.float32).sum(dtype=float)
    return (total_squares - explained_squares.sum()) / len(points)


def compare_vocabulary_trees():
    # Each library receives the same values in its native dtype.
    byte_points = (512 * sample_scene_descriptors(1_000_000)).clip(0, 255).astype(np.uint8)
    float_points = byte_points.astype(np.float32)

    def measure_tree(name, build_tree, assign_leaves):
        build_seconds, tree = measure_call(build_tree)
        leaves = assign_leaves(tree)
        (assign_seconds,) = measure_median_seconds(partial(assign_leaves, tree), repeat_count=3)
        return (
            name,
            f"{build_seconds:.2f} s",
            f"{assign_seconds:.2f} s",
            f"{len(np.unique(leaves)):,}",
            f"{compute_quantisation_error(byte_points, leaves):,.0f}",
        )

    def assign_orderless_leaves(coder):
        return coder.transform(float_points).indices

    def assign_vlfeat_leaves(tree):
        return tree.assign_leaves(byte_points, THREAD_COUNT)

    orderless.TreeCoder().fit_transform(float_points[:9999])  # Warm-up: load the kernels.
    coder = orderless.TreeCoder(orderless.VocabularyTree(branching=10, depth=5))
    rows = [measure_tree("orderless", partial(coder.fit, float_points), assign_orderless_leaves)]
    for max_steps in 5, 10:
        build_tree = partial(vlfeat.Tree, byte_points, branching=10, depth=5, max_steps=max_steps)
        name = f"VLFeat, at most {max_steps} steps"
        rows.append(measure_tree(name, build_tree, assign_vlfeat_leaves))
    header = "tree", "building", "assigning", "leaves", "mean squared error"
    print_table("Tree of 10 branches and depth 5, on 1,000,000 × 128", header, rows)


def compare_linear_svms():
    train_images, train_labels = orderless.read_dataset(SCENES_DIRECTORY / "train")
    test_images, test_labels = orderless.read_dataset(SCENES_DIRECTORY / "test")
    encoder = orderless.recipe("scspm").encoder
    train_vectors = encoder.fit_transform(train_images)
    test_vectors = encoder.transform(test_images[::3])
    rows = []
    for svm in LinearSVC(C=5, tol=0.01), orderless.LinearSVM(C=5):
        fit_svm = partial(svm.fit, train_vectors, train_labels)
        (seconds,) = measure_median_seconds(fit_svm, repeat_count=3)
        accuracy = svm.score(test_vectors, test_labels[::3])
        rows.append((type(svm).__name__, f"{seconds:.2f} s", f"{accuracy:.1%}"))
    header = "classifier", "training", "accuracy"
    print_table("Linear SVM, 1,500 × 21,504, 15 classes", header, rows)
