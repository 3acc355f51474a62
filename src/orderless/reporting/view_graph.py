"""Describes and draws how the images of a collection connect."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import dijkstra

from orderless._numerics.grouping import Edge
from orderless._runtime.parallel import map_each
from orderless.io.atomic import PathLike
from orderless.io.images.batches import select_evenly_spaced_images
from orderless.io.output_types import OutputType
from orderless.io.outputs import check_output
from orderless.retrieval.matching.view_graph import Pairs
lazy from orderless.reporting.html import write_page
lazy from orderless.reporting.match_images import draw_match
lazy from orderless.retrieval.matching.colmap import MatchResult

GROUPS_REMEDY = (
    "Each group becomes a separate model. To connect two, add photos that overlap both, "
    "from viewpoints less than about 30° apart."
)

_FEW_FEATURES = 100
_MAX_DRAWN_GROUPS = 10
_MAX_DRAWN_EDGES = 5000
_MAX_LABELLED_NODES = 60
_MAX_TABLE_ROWS = 200
_PIVOT_COUNT = 100
_MAX_REFINED_NODES = 300
_REFINEMENT_ITERATIONS = 60
_DRAWING_SIZE = 900, 520


class _Drawing(NamedTuple):
    """One connected component."""

    size: list[int]
    positions: dict[int, list[float]]
    edges: list[tuple[Edge, int]]
    """The strongest pairs with their match counts, weakest first."""
    contradicted: list[Edge]


def group_isolated_by_remedy(graph: Pairs) -> dict[str, list[int]]:
    """Return the isolated images under a sentence that gives their likely cause and its remedy."""
    images_by_remedy: dict[str, list[int]] = {}
    for index in graph.isolated:
        remedy = "Add photos between these and the others, or remove them if they are unrelated."
        if graph.feature_counts[index] < _FEW_FEATURES:
            remedy = "They have few features: check them for blur, blank content or a wrong mask."
        images_by_remedy.setdefault(remedy, []).append(index)
    return images_by_remedy


def write_match_report(result: MatchResult, path: PathLike, *, replace: bool = False) -> None:
    """Write an HTML page with the view graph, the weakest images, and sample matches.

    Parameters
    ----------
    result : MatchResult
        The result of `match_images`.
    path : path
        The file to write. An existing report is overwritten.
    replace : bool
        Also overwrite a file that is not a report.
    """
    check_output(path, OutputType.REPORT, replace=replace, inputs=result.paths)

    def draw_sample(pair: Edge) -> Image.Image | None:
        first_path, second_path = (result.paths[index] for index in pair)
        return draw_match(first_path, result.samples[pair], match_path=second_path)

    endpoints = np.array(result.pairs, np.intp).ravel()
    image_count = len(result.names)
    match_totals = np.bincount(endpoints, np.repeat(result.match_counts, 2), image_count)
    sample_images = map_each(draw_sample, list(result.samples), "Drawing matches")
    context = {
        "result": result,
        "drawings": [_draw_group(result, group) for group in result.groups[:_MAX_DRAWN_GROUPS]],
        "max_labelled_nodes": _MAX_LABELLED_NODES,
        "max_match_count": max(result.match_counts, default=1),
        "groups_remedy": GROUPS_REMEDY,
        "isolated_by_remedy": group_isolated_by_remedy(result),
        "pair_counts": np.bincount(endpoints, minlength=image_count).tolist(),
        "match_totals": match_totals.astype(int).tolist(),
        "weakest_indices": np.argsort(match_totals, kind="stable")[:_MAX_TABLE_ROWS].tolist(),
        "sample_images": dict(zip(result.samples, sample_images, strict=True)),
    }
    write_page("view_graph.html", context, path, replace=replace)


def _draw_group(graph: Pairs, group: list[int]) -> _Drawing:
    nodes = {image_index: node for node, image_index in enumerate(group)}
    edges = [
        edge for edge in zip(graph.pairs, graph.match_counts, strict=True) if edge[0][0] in nodes
    ]
    edges.sort(key=lambda edge: edge[1])
    node_pairs = [(nodes[first], nodes[second]) for (first, second), _ in edges]
    positions = compute_layout(len(group), node_pairs, [count**-0.5 for _, count in edges])
    positions -= positions.min(axis=0)
    max_size = np.multiply(_DRAWING_SIZE, min(1, (len(group) / 10) ** 0.5))
    positions /= (positions.max(axis=0) / max_size).max()
    return _Drawing(
        size=np.ceil(positions.max(axis=0)).astype(int).tolist(),
        positions=dict(zip(group, positions.round(1).tolist(), strict=True)),
        edges=edges[-_MAX_DRAWN_EDGES:],
        contradicted=[pair for pair in graph.contradicted if pair[0] in nodes][:_MAX_DRAWN_EDGES],
    )


def compute_layout(
    node_count: int, edges: Sequence[Edge], lengths: Sequence[float]
) -> NDArray[np.float64]:
    """Return plane positions whose distances approximate the path lengths of a connected graph.

    This is pivot MDS (Brandes and Pich 2007), refined for a small graph by stress majorisation.
    """
    graph = coo_array((lengths, np.transpose(edges)), shape=(node_count, node_count))
    is_small = node_count <= _MAX_REFINED_NODES
    pivots = select_evenly_spaced_images(
        range(node_count), node_count if is_small else _PIVOT_COUNT
    )
    distances = dijkstra(graph.tocsr(), directed=False, indices=pivots).T
    centred = distances**2 - (distances**2).mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    vectors, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    positions: NDArray[np.float64] = vectors[:, :2] * np.sqrt(singular_values[:2])
    if is_small:
        weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
        laplacian_inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
        # The noise separates nodes that have equal distances to all others.
        positions += np.random.default_rng(0).normal(0, 1e-3 * distances.max(), positions.shape)
        for _ in range(_REFINEMENT_ITERATIONS):
            offsets = positions[:, None] - positions
            factors = weights * distances / np.linalg.norm(offsets, axis=2).clip(min=1e-12)
            positions = laplacian_inverse @ (factors[..., None] * offsets).sum(axis=1)
    return positions
